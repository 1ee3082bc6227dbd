"""Progress in a plain log, where there is no terminal to draw in."""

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


def test_a_training_draws_no_bar_in_a_plain_log(short_training):
    assert "%|" not in short_training.log
