from contextlib import closing

import pytest

from mshep_rl.data import read_solutions
from mshep_rl.data.resumable import Groups, UnitResult, Work, run_in_memory, run_to_file, run_to_whole_file
from mshep_rl.errors import ConfigError
from mshep_rl.records import Solution, by_problem


def solution(number):
    return Solution(id=str(number), problem=f"p{number}", answer="7", steps=["a"])


def work(done=None, stop_at=None):
    """Returns a work of 4 units, which notes each in `done`, and is interrupted before the unit `stop_at`."""
    done = [] if done is None else done

    def results(first, advance):
        for number in range(first, 4):
            if number == stop_at:
                raise KeyboardInterrupt
            done.append(number)
            yield UnitResult([solution(number)], {"sum": number})

    return Work(results, "problems", sizes=[1] * 4)


def interrupt(run, out, stop_at=2):
    with pytest.raises(KeyboardInterrupt):
        run(work(stop_at=stop_at), out, {"seed": 0})


@pytest.mark.parametrize("run", [run_to_file, run_to_whole_file])
def test_a_resumed_file_does_only_the_rest_and_equals_a_run_in_memory(run, tmp_path):
    out, done = tmp_path / "out.jsonl", []
    interrupt(run, out)
    totals = run(work(done), out, {"seed": 0})
    rows, expected = run_in_memory(work())
    assert done == [2, 3]
    assert read_solutions(out) == rows
    assert totals.counts == expected.counts == {"sum": 6}


def test_a_file_is_not_resumed_under_another_identity(tmp_path):
    interrupt(run_to_file, tmp_path / "out.jsonl")
    with pytest.raises(ConfigError, match="seed was 0, and is 1"):
        run_to_file(work(), tmp_path / "out.jsonl", {"seed": 1})


def test_a_whole_file_starts_anew_under_another_identity(tmp_path):
    done = []
    interrupt(run_to_whole_file, tmp_path / "out.jsonl")
    run_to_whole_file(work(done), tmp_path / "out.jsonl", {"seed": 1})
    assert done == [0, 1, 2, 3]


def test_a_whole_file_that_fails_at_once_leaves_nothing_behind(tmp_path):
    interrupt(run_to_whole_file, tmp_path / "out.jsonl", stop_at=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", [None, 2])
def test_groups_on_disk_equal_those_in_memory(limit):
    rows = [solution(number) for number in (5, 3, 5, 9, 3)]
    with closing(Groups(rows, Solution, limit)) as groups:
        assert list(groups) == by_problem(rows)[:limit]
