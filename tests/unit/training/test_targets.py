"""What a reward model is trained on, and how it is judged."""

import json

import pytest

from mshep_rl.data import write_records
from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.targets import outcome, outcome_targets, step_targets
from mshep_rl.training.validation import classification, report, split_by_problem
from tests.helpers import mshep

GOOD, BAD = (1, 0), (0, 1)


def solution(**fields):
    return Solution(**{"id": "1", "problem": "p", "answer": None, "steps": ["a", "b", "#### 3"]} | fields)


@pytest.mark.parametrize(
    ("settings", "targets"),
    [
        ({}, {0: GOOD, 1: BAD, 2: GOOD}),
        ({"labels": "soft"}, {0: (0.25, 0.75), 1: BAD, 2: GOOD}),
        ({"labels": "three"}, {0: (0, 0, 1), 1: (0, 1, 0), 2: (1, 0, 0)}),
        ({"until_first_bad": True}, {0: GOOD, 1: BAD}),
    ],
)
def test_a_prms_targets(settings, targets):
    row = solution(labels=[True, False, True], soft_labels=[0.25, 0, 1], ratings=[0, -1, 1])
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


def test_an_orms_targets():
    assert outcome_targets(solution(correct=True), OrmTraining()) == {2: GOOD}
    assert outcome_targets(solution(correct=False), OrmTraining(every_step=True)) == dict.fromkeys(range(3), BAD)
    rows = (
        solution(correct=False, answer="3"),
        solution(answer="3", labels=[False] * 3),
        solution(labels=[False, False, True]),
    )
    assert [outcome(row, Task()) for row in rows] == [False, True, True]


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


def test_the_figures():
    figures = classification([0.95, 0.91, 0.4, 0.4, 0.1], [True, False, True, False, False])
    assert figures == pytest.approx(
        {"accuracy": 0.6, "majority_class": 0.6, "auc": 4.5 / 6, "calibration_error": 1.16 / 5}
    )
    assert classification([0.9], [True])["auc"] is None


@pytest.mark.parametrize(("score", "warns"), [(0.9, True), (0.1, False)])
def test_best_of_n_and_the_warning_of_a_model_no_better_than_the_majority_class(caplog, score, warns):
    candidates = [(solution(correct=True), 0.6), (solution(correct=False), score)]
    figures = report([(0.6, True), (0.6, True), (score, False)], candidates)
    assert (figures["best_of_n"], figures["pass_at_1"]) == (not warns, 0.5)
    assert ("has not beaten always giving the majority class" in caplog.text) == warns


@pytest.mark.parametrize("neutral", ["good", "bad"])
def test_the_neutral_flag_holds_beside_an_encoding(tmp_path, monkeypatch, neutral):
    def train(base, rows, task, settings, seed, out):
        return settings.encoding.model_dump()

    monkeypatch.setattr("mshep_rl.training.reward_model.train_reward_model", train)
    write_records(source := tmp_path / "in.jsonl", [solution(labels=[True] * 3)])
    result = mshep(f"train-rm base {source} encoding={{}} --neutral {neutral} --out {tmp_path}/prm --json")
    assert json.loads(result.stdout)["neutral_is_good"] == (neutral == "good")
