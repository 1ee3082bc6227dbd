"""The method `monte_carlo`: its checks, its rounds of completions, and the progress that they report."""

import random
from itertools import accumulate

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Completion
from mshep_rl.generation.engine import Generators
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.methods.monte_carlo import check_room
from mshep_rl.labeling.run import label_to_file
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import ANSWERS, SOLUTIONS, Reporting, Scripted, solution

LONG = [solution("#1\n", "1 " * 600)]


def test_the_default_limit_is_refused_for_solutions_that_pass_it():
    with pytest.raises(ConfigError, match=r"max_new_tokens=512 \(the median is 600 tokens"):
        check_room(LONG, new_tokenizer(), Label(), refuse=True)


@pytest.mark.parametrize(("limit", "warns"), [(512, True), (700, False)])
def test_a_limit_that_the_user_chose_is_only_warned_of(limit, warns, caplog):
    check_room(LONG, new_tokenizer(), Label(max_new_tokens=limit), refuse=True)
    assert ("will be cut off" in caplog.text) == warns


def test_a_check_that_finds_no_fault_is_reported_too(tmp_path, monkeypatch):
    monkeypatch.setattr("mshep_rl.labeling.run.load_generator", lambda *_: Scripted({"a\n": "7"}))
    settings = Label(strategy="fast", check_share=1)
    report = label_to_file(Generators([tmp_path], Task()), [solution("a", "#### 7")], settings, 0, tmp_path / "out")
    assert (report["checked_solutions"], report["faulty_solutions"]) == (1, 0)


def test_stopping_early_keeps_the_rounds_full_and_the_problems_in_order():
    rows = [solution("hard" if k % 5 == 0 else "easy", "#### 0", id=str(k)) for k in range(200)]
    completer = Scripted({"hard\n": "0", "easy\n": "7"})
    labelled, _ = label_solutions(completer, rows, Label(strategy="exact", batch_size=2))
    assert [(row.id, row.labels[0]) for row in labelled] == [(str(k), k % 5 > 0) for k in range(200)]
    assert set(completer.rounds[:-8]) == {16}


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_progress_adds_up_to_the_steps_and_weighs_early_rounds_more_with_a_prefix_cache(strategy):
    rows = [*SOLUTIONS, solution("too long\n", "#### 0", id="2"), solution("#### 7", id="3")]
    firsts = []
    for has_prefix_cache in (False, True):
        completer, amounts = Reporting(ANSWERS), []
        completer.has_prefix_cache = has_prefix_cache
        label_solutions(completer, rows, Label(n=4, strategy=strategy), advance=amounts.append)
        assert sum(amounts) == pytest.approx(9) and min(amounts) > -1e-9
        firsts.append(amounts[1])  # After the problem that needs no completion.
    assert firsts[0] == firsts[1] == 8 if strategy == "paper" else firsts[0] < firsts[1] < 8


def progress_of(caplog):
    return [record.progress[:3] for record in caplog.records if hasattr(record, "progress")]


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_progress_follows_the_completions_though_no_problem_is_finished(strategy, tmp_path, monkeypatch, caplog):
    class Completer:
        """It is right a third of the time, from the prefixes before a problem's bad step."""

        task = Task()

        def generate(self, requests, sampling, advance=None):
            drawn = []
            for request in requests:
                good = request.prefix.count("\n") <= int(request.problem) % 6
                drawn.append(
                    [Completion(f"#### {7 * (good and rng.random() < 1 / 3)}", "end", 1, 1) for _ in range(request.n)]
                )
                advance(request.n)
                seen.append((request.n, progress_of(caplog)[-1][1]))
            return drawn

        def close(self):
            pass

    rng, seen, steps = random.Random(0), [], [*"abcde", "#### 0"]
    monkeypatch.setattr("mshep_rl.labeling.run.load_generator", lambda *_: Completer())
    caplog.set_level("DEBUG", "mshep_rl.runtime.progress")
    solutions = [Solution(id=str(k), problem=str(k), answer="7", steps=steps) for k in range(60)]
    ledger = label_to_file(Generators([tmp_path], Task()), solutions, Label(strategy=strategy), 0, tmp_path / "o")
    shown = progress_of(caplog)
    assert shown == sorted(shown) and (shown[0], shown[-1]) == (("steps", 0, 360), ("steps", 360, 360))
    for drawn, (_, done) in zip(accumulate(count for count, _ in seen), seen, strict=True):
        assert done / 360 == pytest.approx(drawn / ledger["completions"], abs=0.15)
