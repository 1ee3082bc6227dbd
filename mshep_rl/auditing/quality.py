"""Is the PRM any good? Its scores are set against step labels, or where there are none, against outcomes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from mshep_rl.auditing.bootstrap import Weights, estimate
from mshep_rl.evaluation.first_errors import first_error, prefix_scores
from mshep_rl.records import Pooling, Solution
from mshep_rl.shaping.pooling import solution_score

THRESHOLDS = [k / 10 for k in range(1, 10)]
CALIBRATION_BINS = 10
MISTAKES = 5


class Judged:
    """Each score that can be checked, with its truth and the solution that it is in.

    Of labelled steps, those after a solution's first error are left out: people do not judge them, and a completer
    only repeats that error's verdict.
    """

    def __init__(self, rows: Sequence[Solution], by_step: bool, pooling: Pooling = "min") -> None:
        self.rows, self.by_step, self._pooling = rows, by_step, pooling
        found = []
        for number, row in enumerate(rows):
            scores = row.step_scores or []
            if by_step:
                labels = row.labels or []
                judged = labels.index(False) + 1 if False in labels else len(labels)
                of_prefixes = prefix_scores(scores, pooling)
                found += [(number, step, of_prefixes[step], labels[step]) for step in range(judged)]
            else:
                found.append((number, len(scores) - 1, solution_score(scores, pooling), bool(row.correct)))
        owners, steps, scores_found, good = zip(*found, strict=True)
        self.owners, self.steps = np.array(owners), np.array(steps)
        self.scores, self.good = np.array(scores_found, float), np.array(good, bool)
        self.are_probabilities = bool(((self.scores >= 0) & (self.scores <= 1)).all())
        self._levels = np.unique(self.scores, return_inverse=True)[1]

    def auc(self, weights: Weights) -> float:
        """Returns the chance that a good one outscores a bad one. A tie counts half."""
        own = weights[self.owners]
        good, bad = (np.bincount(self._levels, own * kind) for kind in (self.good, ~self.good))
        return float(good @ (bad.cumsum() - bad / 2) / (good.sum() * bad.sum()))

    def calibration(self) -> dict[str, Any]:
        if not self.are_probabilities:
            return {"calibration_error": None, "calibration": []}
        bins = np.minimum((self.scores * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        table = [
            {"count": int(own.sum()), "score": float(self.scores[own].mean()), "good": float(self.good[own].mean())}
            for own in (bins == number for number in np.unique(bins))
        ]
        error = sum(row["count"] * abs(row["score"] - row["good"]) for row in table) / len(self.scores)
        return {"calibration_error": error, "calibration": table}

    def thresholds(self) -> list[float]:
        if self.are_probabilities:
            return THRESHOLDS
        return sorted(set(np.quantile(self.scores, THRESHOLDS).tolist()))

    def hits(self, threshold: float) -> np.ndarray:
        """Says for each solution whether the first score below the threshold is its first error, or both are absent."""
        if not self.by_step:
            return np.asarray((self.scores >= threshold) == self.good)
        scores = (prefix_scores(row.step_scores or [], self._pooling) for row in self.rows)
        found = [first_error([score >= threshold for score in own]) for own in scores]
        return np.array([step == first_error(row.labels or []) for step, row in zip(found, self.rows, strict=True)])

    def f1(self, hits: np.ndarray, weights: Weights) -> float:
        """Returns ProcessBench's F1: the harmonic mean of the hits among flawed solutions and among sound ones."""
        flawed = np.bincount(self.owners, ~self.good) > 0
        first, second = (weights[kind] @ hits[kind] / weights[kind].sum() for kind in (flawed, ~flawed))
        return float(2 * first * second / (first + second)) if first + second else 0.0

    def sweep(self) -> list[dict[str, Any]]:
        """With only outcomes, the steps of right solutions stand in for good steps."""
        good_steps = self.scores[self.good]
        if not self.by_step and self._pooling == "min":
            good_steps = np.array([score for row in self.rows if row.correct for score in row.step_scores or []])
        return [
            {
                "threshold": threshold,
                "f1": estimate(self.rows, partial(self.f1, self.hits(threshold))),
                "good_steps_penalised": float((good_steps < threshold).mean()) if len(good_steps) else None,
            }
            for threshold in self.thresholds()
        ]

    def mistakes(self) -> list[dict[str, Any]]:
        """Returns the good ones with the lowest scores and the bad ones with the highest, the most confident first."""
        chances = self.scores if self.are_probabilities else expit(self.scores)
        wrongness = np.abs(chances - self.good)
        found: dict[tuple[str, ...], dict[str, Any]] = {}
        for index in np.argsort(-wrongness, kind="stable"):
            if len(found) == MISTAKES or wrongness[index] <= 0.5:
                break
            row, step = self.rows[self.owners[index]], int(self.steps[index])
            # An outcome says nothing of any one step, so the mistake is then the whole solution's.
            place = {"step": step, "text": row.steps[step]} if self.by_step else {"step": None, "text": row.text}
            verdicts = {"score": float(self.scores[index]), "good": bool(self.good[index])}
            mistake = {"id": row.id, "problem": row.problem} | place | verdicts
            found.setdefault((row.id, *row.steps[: step + 1]), mistake)  # Solutions may share a prefix.
        return list(found.values())


def quality(judged: Judged) -> dict[str, Any]:
    sweep = judged.sweep()
    best = max(sweep, key=lambda point: point["f1"]["mean"] or 0)
    return {
        "against": "step labels" if judged.by_step else "outcomes",
        "auc": estimate(judged.rows, judged.auc),
        **judged.calibration(),
        "thresholds": sweep,
        "best_threshold": best["threshold"] if best["f1"]["mean"] is not None else None,
        "mistakes": judged.mistakes(),
    }


def paired(first: Judged, second: Judged) -> dict[str, Any]:
    """Returns the second's figures minus the first's, on the same solutions. F1 is at each one's best threshold."""
    ones = np.ones(len(first.rows))
    with np.errstate(invalid="ignore", divide="ignore"):
        before, after = (
            max(map(own.hits, own.thresholds()), key=partial(own.f1, weights=ones)) for own in (first, second)
        )
    return {
        "auc": estimate(first.rows, lambda weights: second.auc(weights) - first.auc(weights)),
        "f1": estimate(first.rows, lambda weights: second.f1(after, weights) - first.f1(before, weights)),
    }
