"""How a reward model is judged on the problems that were held out."""

import pytest

from mshep_rl.records import Solution
from mshep_rl.training.reward_model import validation_report
from tests.unit.scoring.fakes import solution


def test_the_metrics_of_scores_against_labels():
    predictions = [(0.95, True), (0.91, False), (0.4, True), (0.4, False), (0.1, False)]
    metrics = validation_report(predictions, [solution(score=0.5)])
    expected = {"accuracy": 0.6, "majority_class": 0.6, "auc": 4.5 / 6, "calibration_error": 1.16 / 5}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


def test_labels_of_one_class_have_no_auc():
    assert validation_report([(0.9, True)], [solution(score=0.9)])["auc"] is None


def report_with_a_wrong_solution_at(score):
    candidates = [solution(correct=True, score=0.6), solution(correct=False, score=score)]
    return validation_report([(0.6, True), (0.6, True), (score, False)], candidates)


@pytest.mark.parametrize(("score", "best_of_n"), [(0.9, 0), (0.1, 1)])
def test_best_of_n_takes_the_best_scored_solution(score, best_of_n):
    metrics = report_with_a_wrong_solution_at(score)
    assert (metrics["best_of_n"], metrics["pass_at_1"]) == (best_of_n, 0.5)


@pytest.mark.parametrize(("score", "warns"), [(0.9, True), (0.1, False)])
def test_a_model_no_better_than_the_majority_class_is_warned_of(caplog, score, warns):
    report_with_a_wrong_solution_at(score)
    assert ("has not beaten always giving the majority class" in caplog.text) == warns


def test_validation_counts_a_solution_as_often_as_it_was_sampled():
    def candidate(answer, **fields):
        return Solution(id="1", problem="p", answer="4", steps=[f"#### {answer}"], correct=answer == 4, **fields)

    scored = [candidate(5, score=0.9), candidate(5, score=0.8), candidate(4, score=0.3, copies=6)]
    metrics = validation_report([(0.9, True), (0.1, False)], scored)
    assert (metrics["pass_at_1"], metrics["candidates_a_problem"]) == (0.75, 8)
