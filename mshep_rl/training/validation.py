"""Measures a reward model on the problems that it was not trained on."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from mshep_rl.records import Solution, wording
from mshep_rl.scoring.card import Card
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.tasks import Task
from mshep_rl.training.preparation import outcome, step_targets
from mshep_rl.training.reports import Classification, ValidationReport
from mshep_rl.training.settings import PrmTraining, RewardTraining

logger = logging.getLogger(__name__)

_CALIBRATION_BINS = 10

Prediction = tuple[float, bool]
"""A score, and the label that it predicts."""
Candidate = tuple[Solution, float]
"""A graded solution, and the score that ranks it."""


def validate(
    card: Card, held_out: Sequence[Solution], task: Task, settings: RewardTraining, *, warn: bool
) -> ValidationReport | None:
    """Returns the metrics of the weights as they were saved, on the labels that training would have used."""
    from mshep_rl.scoring.model import RewardModel

    scored = []
    if held_out:
        model = RewardModel(card, cpu_dtype=settings.cpu_dtype)
        scored = model.score_solutions(held_out, "validation", skip_too_long=True)
    predictions: list[Prediction] = []
    candidates: list[Candidate] = []
    for row in scored:
        score = _ranking_score(row, card)
        if score is None:
            continue
        if isinstance(settings, PrmTraining) and settings.needs_step_labels:
            assert row.step_scores and row.labels
            own = [(row.step_scores[step], row.labels[step]) for step in step_targets(row, settings)]
        else:
            own = [(score, bool(row.correct))]
        predictions += own * row.copies
        candidates.append((row.model_copy(update={"correct": outcome(row, task)}), score))
    if not predictions:
        logger.info("No problem was held out, so there are no validation metrics.")
        return None
    return report(predictions, candidates, warn=warn)


def _ranking_score(row: Solution, card: Card) -> float | None:
    """Returns a scored solution's one score, or None if it was too long or has no steps."""
    if card.kind == "orm":
        return row.score
    return solution_score(row.step_scores, card.pooling) if row.step_scores else None


def report(
    predictions: Sequence[Prediction], candidates: Sequence[Candidate], *, warn: bool = True
) -> ValidationReport:
    """Returns the metrics. With `warn`, it warns of a model that does no better than the majority class."""
    pools: dict[str, list[Candidate]] = defaultdict(list)
    for solution, score in candidates:
        pools[wording(solution.problem)].append((solution, score))
    metrics = classification([score for score, _ in predictions], [label for _, label in predictions])
    accuracy, majority = metrics["accuracy"], metrics["majority_class"]
    if warn and accuracy <= majority:
        logger.warning(
            f"On {len(pools)} validation problems the model's accuracy, {accuracy:.1%}, has not beaten always giving "
            f"the majority class, {majority:.1%}. Give it more data, more steps or another lr."
        )
    return {
        "problems": len(pools),
        "labels": len(predictions),
        **metrics,
        "candidates_a_problem": sum(solution.copies for solution, _ in candidates) / len(pools),
        "pass_at_1": fmean(map(_share_right, pools.values())),
        "best_of_n": fmean(map(_best_is_right, pools.values())),
    }


def classification(scores: Sequence[float], labels: Sequence[bool]) -> Classification:
    """Returns how well the scores predict the labels. A score of 0.5 or more predicts a good label."""
    score, good = np.array(scores, float), np.array(labels, bool)
    positives, negatives = int(good.sum()), int((~good).sum())
    wins = rankdata(score)[good].sum() - positives * (positives + 1) / 2
    bins = np.minimum((score * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return Classification(
        accuracy=float(((score >= 0.5) == good).mean()),
        majority_class=max(positives, negatives) / len(good),
        auc=float(wins / (positives * negatives)) if positives and negatives else None,
        calibration_error=float(np.abs(np.bincount(bins, score - good)).sum() / len(good)),
    )


def _share_right(pool: list[Candidate]) -> float:
    return sum(row.copies for row, _ in pool if row.correct) / sum(row.copies for row, _ in pool)


def _best_is_right(pool: list[Candidate]) -> bool:
    best, _ = max(pool, key=lambda candidate: candidate[1])
    return bool(best.correct)
