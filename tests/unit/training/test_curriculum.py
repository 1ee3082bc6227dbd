from itertools import groupby

from mshep_rl.training.curriculum import curriculum

# Problem k has two solutions, each about k characters long.
PROBLEMS = [[str(k) * k + "a", str(k) * k + "b"] for k in (5, 0, 9, 2, 7, 1, 8, 3, 6, 4)]


def ordered(seed=0):
    return curriculum(PROBLEMS, len, 0.24, seed, 52)


def test_the_shortest_problems_come_first_and_then_each_epoch_has_every_solution():
    order = ordered()
    assert sorted(order[:12]) == sorted(["a", "b", "1a", "1b", "22a", "22b"] * 2)
    assert sorted(order[12:32]) == sorted(order[32:]) == sorted(text for pair in PROBLEMS for text in pair)


def test_a_problems_solutions_stay_together():
    assert [len(list(run)) for _, run in groupby(ordered()[12:32], len)] == [2] * 10


def test_the_order_follows_the_seed_and_changes_with_the_epoch():
    assert ordered() == ordered() != ordered(seed=1)
    assert ordered()[12:32] != ordered()[32:]
