"""Progress in a plain log, where there is no terminal to draw in."""

from itertools import product

import pytest

from mshep_rl.cli import console
from mshep_rl.runtime import progress


@pytest.mark.parametrize(
    ("seconds", "done", "shown"),
    [(30, 250, "250/1000, 0:01:30 left"), (30, 5, "5/1000"), (90, 1, "1/1000"), (90, 5, "5/1000, 4:58:30 left")],
)
def test_a_plain_log_shows_the_time_left_once_there_is_a_rate_to_go_by(capsys, monkeypatch, seconds, done, shown):
    clock = [0]
    monkeypatch.setattr("mshep_rl.runtime.progress.monotonic", lambda: clock[0])
    with console.reported():
        advance = progress.counter("[bold]rows", 1000)
        clock[0] = seconds
        advance(done)
    assert capsys.readouterr().err == f"[bold]rows {shown}\n"


def test_a_warning_is_shown_once_though_a_check_and_several_stages_give_it(capsys):
    with console.reported():
        for _ in range(2):
            progress.logger.warning("A %s is odd.", "row")
        for title, warning in [("data", "A row is odd."), ("verify", "It is slow."), ("audit", "It is slow.")]:
            progress.pass_on_warning(title, warning)
    assert capsys.readouterr().err == "warning: A row is odd.\nwarning: verify: It is slow.\n"


def test_a_warning_is_shown_once_for_each_arm_that_gives_it(capsys):
    with console.reported():
        for seed, arm in product((0, 1), "ab"):
            progress.pass_on_warning(f"{arm}{seed}", "It is slow.", arm)
    assert capsys.readouterr().err == "warning: a0: It is slow.\nwarning: b0: It is slow.\n"


def test_a_training_draws_no_bar_in_a_plain_log(short_training):
    assert "%|" not in short_training.log
