"""What a reward model is trained on, and in which order."""

from itertools import groupby

import pytest

from mshep_rl.errors import DataError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.records import Solution
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.preparation import (
    Preparation,
    curriculum,
    guess_step_rule,
    outcome,
    outcome_targets,
    split_by_problem,
    step_targets,
)
from tests.unit.scoring.fakes import LAB, PROBLEM, STEPS, solution

GOOD, BAD = (1, 0), (0, 1)
# Problem k has two solutions, each about k characters long.
PROBLEMS = [[str(k) * k + "a", str(k) * k + "b"] for k in (5, 0, 9, 2, 7, 1, 8, 3, 6, 4)]


@pytest.mark.parametrize(
    ("settings", "targets"),
    [
        ({}, {0: GOOD, 1: BAD, 2: GOOD}),
        ({"labels": "soft"}, {0: (0.25, 0.75), 1: BAD, 2: GOOD}),
        ({"until_first_bad": True}, {0: GOOD, 1: BAD}),
    ],
)
def test_a_prms_targets_follow_its_settings(settings, targets):
    row = solution(labels=[True, False, True], soft_labels=[0.25, 0, 1])
    assert step_targets(row, PrmTraining(**settings)) == targets


def test_inferred_labels_can_be_left_out_and_the_others_keep_their_steps():
    row = solution(labels=[True, False, False], sources=["inferred", "full", "graded"])
    assert step_targets(row, PrmTraining(inferred=False)) == {1: BAD, 2: BAD}


@pytest.mark.parametrize("fields", [{}, {"soft_labels": [0.5, 1, 1], "sources": ["early", "full", "graded"]}])
def test_a_count_from_early_stopping_is_refused_as_a_soft_label(fields):
    with pytest.raises(DataError, match="not a soft label"):
        step_targets(
            solution(labels=[True] * 3, hits=[1, 1, 0], rollouts=[2, 8, 0], **fields), PrmTraining(labels="soft")
        )


def test_the_outcome_is_the_target_of_the_last_step_or_of_every_step():
    assert outcome_targets(solution(correct=True), every_step=False) == {2: GOOD}
    assert outcome_targets(solution(correct=False), every_step=True) == dict.fromkeys(range(3), BAD)


def test_the_outcome_is_the_recorded_one_or_else_the_graded_one_or_else_the_last_label():
    steps = ["a", "b", "#### 3"]
    rows = (
        solution(steps, correct=False),
        solution(steps, labels=[False] * 3),
        solution(steps, answer=None, labels=[False, False, True]),
    )
    assert [outcome(row, Task()) for row in rows] == [False, True, True]


def with_one_token_too_many(settings):
    """Returns a solution's whole encoding, its examples under a limit that it just passes, and the counts."""
    encoder = Encoder(LAB, new_tokenizer())
    whole = encoder(PROBLEM, STEPS)
    preparation = Preparation([solution(labels=[True, False, True], correct=True)], Task(), settings)
    return whole, list(preparation.examples(encoder, len(whole.ids) - 1)), preparation.counts


def test_an_over_long_solution_keeps_its_whole_first_steps_with_their_own_labels(caplog):
    whole, (kept,), counts = with_one_token_too_many(PrmTraining())
    assert list(kept.encoded.ids) == whole.ids[: whole.positions[1] + 1]
    assert kept.encoded.positions == whole.positions[:2]
    assert (kept.targets, counts["shortened"]) == ([GOOD, BAD], 1)
    assert "0 are left out and 1 lose their last steps" in caplog.text


def test_an_orm_leaves_out_an_over_long_solution():
    _, examples, counts = with_one_token_too_many(OrmTraining(every_step=True))
    assert (examples, counts["too_long"]) == ([], 1)


def test_validation_is_split_by_problem_whatever_the_ids_and_the_order():
    rows = [
        solution(id=f"{k}-{j}", problem=f"Problem{' ' * j}{k}" if j else f"problem {k}")
        for j in range(3)
        for k in range(50)
    ]
    training, held_out = split_by_problem(rows, 0.2)
    numbers = [{row.id.partition("-")[0] for row in part} for part in (training, held_out)]
    assert list(map(len, numbers)) == [40, 10] and not numbers[0] & numbers[1]
    assert split_by_problem(rows[::-1], 0.2)[1] == held_out[::-1]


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


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        (["We get:\nx = 2\n", "So 2.\n", "#### 2"], "line"),
        (["a\n\n", "b\n\n", "c"], "line"),
        (["a\nb\n\n", "c"], "paragraph"),
        (["a\nb", "c"], "paragraph"),
        (["Step 1: a", "Step 2: b"], "marker"),
    ],
)
def test_with_no_task_a_reward_model_records_the_rule_that_gives_its_steps(steps, rule):
    assert guess_step_rule([Solution(id="1", problem="p", answer="2", steps=steps)]) == rule
