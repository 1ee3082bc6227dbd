"""How good a reward model is on problems that it was not trained on."""

import hashlib
import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import rankdata

from mshep_rl.records import Solution, wording

logger = logging.getLogger(__name__)

MOST_PROBLEMS = 1000
CALIBRATION_BINS = 10


def split_by_problem(solutions: Sequence[Solution], share: float) -> tuple[list[Solution], list[Solution]]:
    """Returns the solutions for training and for validation. No problem gets into both, under any id or spelling."""
    wordings = {problem: wording(problem) for problem in {row.problem for row in solutions}}
    last_copies = {wordings[row.problem]: row.problem for row in solutions}
    texts = {key: " ".join(problem.casefold().split()) for key, problem in last_copies.items()}
    problems = sorted(texts, key=lambda key: hashlib.sha256(texts[key].encode()).digest())
    held_out = set(problems[: min(int(share * len(problems)), MOST_PROBLEMS)])
    training, validation = list[Solution](), list[Solution]()
    for row in solutions:
        (validation if wordings[row.problem] in held_out else training).append(row)
    return training, validation


def classification(scores: Sequence[float], labels: Sequence[bool]) -> dict[str, float | None]:
    """`calibration_error` is the expected gap between score and share of good labels, over equal bins of score."""
    score, good = np.array(scores, float), np.array(labels, bool)
    positives, negatives = int(good.sum()), int((~good).sum())
    wins = rankdata(score)[good].sum() - positives * (positives + 1) / 2
    bins = np.minimum((score * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return {
        "accuracy": float(((score >= 0.5) == good).mean()),
        "majority_class": max(positives, negatives) / len(good),
        "auc": float(wins / (positives * negatives)) if positives and negatives else None,
        "calibration_error": float(np.abs(np.bincount(bins, score - good)).sum() / len(good)),
    }


def report(
    pairs: Sequence[tuple[float, bool]], candidates: Sequence[tuple[Solution, float]], warn: bool = True
) -> dict[str, Any]:
    """From each supervised step's score and label, and each graded solution with its score."""
    pools: dict[str, list[tuple[Solution, float]]] = {}
    for solution, score in candidates:
        pools.setdefault(wording(solution.problem), []).append((solution, score))
    figures = classification(*zip(*pairs, strict=True))
    accuracy, majority = float(figures["accuracy"] or 0), float(figures["majority_class"] or 0)
    if warn and accuracy <= majority:
        logger.warning(
            f"On {len(pools)} validation problems the model's accuracy, {accuracy:.1%}, has not beaten always giving "
            f"the majority class, {majority:.1%}. Give it more data, more steps or another lr."
        )
    return {"problems": len(pools), "labels": len(pairs), **figures} | {
        "candidates_a_problem": sum(solution.copies for solution, _ in candidates) / len(pools),
        "pass_at_1": fmean(_share_right([solution for solution, _ in pool]) for pool in pools.values()),
        "best_of_n": fmean(bool(max(pool, key=lambda pair: pair[1])[0].correct) for pool in pools.values()),
    }


def _share_right(solutions: Sequence[Solution]) -> float:
    return sum(row.copies for row in solutions if row.correct) / sum(row.copies for row in solutions)
