"""Sampling from a scripted generator."""

from mshep_rl.generation import Sampling, deduplicate, sample_solutions
from tests.unit.labeling.fakes import Scripted, solution


def test_sampling_grades_and_forgets_what_was_known_of_an_older_solution():
    old = solution("x", "y", labels=[True, False], score=0.5, mine=1)
    sampled = sample_solutions(Scripted({"": ["7", "7", "0", "7!"]}), [old], 4, Sampling())
    assert [row.correct for row in sampled] == [True, True, False, False]
    assert (sampled[0].labels, sampled[0].score, sampled[0].mine) == (None, None, 1)
    assert len(deduplicate(sampled)) == 3
