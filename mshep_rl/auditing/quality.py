"""Is the PRM any good? Its scores are set against step labels, or where there are none, against outcomes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from mshep_rl.auditing.results import AtThreshold, CalibrationBin, Difference, Mistake, PrmQuality, Weights, bootstrap
from mshep_rl.evaluation.processbench import first_error, prefix_scores
from mshep_rl.records import Pooling, Solution
from mshep_rl.shaping.pooling import solution_score

THRESHOLDS = [k / 10 for k in range(1, 10)]
CALIBRATION_BINS = 10
MISTAKES = 5


def quality(judged: "JudgedScores") -> PrmQuality:
    """Returns how well the scores agree with the truth."""
    calibration = judged.calibration()
    error = None
    if calibration:
        error = sum(own["count"] * abs(own["score"] - own["good"]) for own in calibration) / len(judged.scores)
    thresholds = judged.at_each_threshold()
    best = max(thresholds, key=lambda point: point["f1"]["mean"] or 0)
    return PrmQuality(
        against="step labels" if judged.by_step else "outcomes",
        problems_with_good=len({judged.rows[number].id for number in judged.owners[judged.good]}),
        problems_with_bad=len({judged.rows[number].id for number in judged.owners[~judged.good]}),
        auc=bootstrap(judged.rows, judged.auc),
        calibration_error=error,
        calibration=calibration,
        thresholds=thresholds,
        best_threshold=None if best["f1"]["mean"] is None else best["threshold"],
        mistakes=judged.mistakes(),
    )


def difference(first: "JudgedScores", second: "JudgedScores") -> Difference:
    """Returns the second's metrics minus the first's, on the same solutions. F1 is at each one's best threshold."""
    first_hits = first.hits_at_the_best_threshold()
    second_hits = second.hits_at_the_best_threshold()
    return Difference(
        auc=bootstrap(first.rows, lambda weights: second.auc(weights) - first.auc(weights)),
        f1=bootstrap(first.rows, lambda weights: second.f1(second_hits, weights) - first.f1(first_hits, weights)),
    )


class JudgedScores:
    """Each score that can be checked, with its truth and the solution that it is in.

    Of labelled steps, those after a solution's first error are left out: people do not judge them, and a completer
    only repeats that error's verdict.
    """

    def __init__(self, rows: Sequence[Solution], pooling: Pooling) -> None:
        self.rows = rows
        self.by_step = all(row.labels for row in rows)
        self.pooling = pooling
        checked = []
        for number, row in enumerate(rows):
            step_scores = row.step_scores or []
            if self.by_step:
                labels = row.labels or []
                judged = labels.index(False) + 1 if False in labels else len(labels)
                of_prefixes = prefix_scores(step_scores, pooling)
                checked += [(number, step, of_prefixes[step], labels[step]) for step in range(judged)]
            else:
                checked.append((number, len(step_scores) - 1, solution_score(step_scores, pooling), bool(row.correct)))
        owners, steps, scores, good = zip(*checked, strict=True)
        self.owners = np.array(owners)
        """For each score, the index of its solution."""
        self.steps = np.array(steps)
        self.scores = np.array(scores, float)
        self.good = np.array(good, bool)
        self._are_probabilities = bool(((self.scores >= 0) & (self.scores <= 1)).all())
        self._ranks = np.unique(self.scores, return_inverse=True)[1]

    def auc(self, weights: Weights) -> float:
        """Returns the chance that a good one outscores a bad one. A tie counts half."""
        good = np.bincount(self._ranks, weights[self.owners] * self.good)
        bad = np.bincount(self._ranks, weights[self.owners] * ~self.good)
        return float(good @ (bad.cumsum() - bad / 2) / (good.sum() * bad.sum()))

    def calibration(self) -> list[CalibrationBin]:
        """Returns the bins that hold any score. Scores that are not probabilities have none."""
        if not self._are_probabilities:
            return []
        bins = np.minimum((self.scores * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        table = []
        for number in np.unique(bins):
            scores = self.scores[bins == number]
            good = self.good[bins == number]
            table.append(CalibrationBin(count=len(scores), score=float(scores.mean()), good=float(good.mean())))
        return table

    def at_each_threshold(self) -> list[AtThreshold]:
        """Returns the metrics of each threshold. With only outcomes, right solutions' steps stand in for good ones."""
        good_steps = self.scores[self.good]
        if not self.by_step and self.pooling == "min":
            good_steps = np.array([score for row in self.rows if row.correct for score in row.step_scores or []])
        return [
            AtThreshold(
                threshold=threshold,
                f1=bootstrap(self.rows, partial(self.f1, self._hits(threshold))),
                good_steps_penalised=float((good_steps < threshold).mean()) if len(good_steps) else None,
            )
            for threshold in self._thresholds()
        ]

    def hits_at_the_best_threshold(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return max(map(self._hits, self._thresholds()), key=lambda hits: self.f1(hits, np.ones(len(self.rows))))

    def f1(self, hits: np.ndarray, weights: Weights) -> float:
        """Returns ProcessBench's F1: the harmonic mean of the hits among flawed solutions and among sound ones."""
        flawed = np.bincount(self.owners, ~self.good) > 0
        on_flawed = weights[flawed] @ hits[flawed] / weights[flawed].sum()
        on_sound = weights[~flawed] @ hits[~flawed] / weights[~flawed].sum()
        return float(2 * on_flawed * on_sound / (on_flawed + on_sound)) if on_flawed + on_sound else 0.0

    def mistakes(self) -> list[Mistake]:
        """Returns the good ones with the lowest scores and the bad ones with the highest, the most confident first."""
        chances = self.scores if self._are_probabilities else expit(self.scores)
        errors = np.abs(chances - self.good)
        by_prefix: dict[tuple[str, ...], Mistake] = {}
        for index in np.argsort(-errors, kind="stable"):
            if len(by_prefix) == MISTAKES or errors[index] <= 0.5:
                break
            row = self.rows[self.owners[index]]
            step = int(self.steps[index])
            mistake = Mistake(
                id=row.id,
                problem=row.problem,
                step=step if self.by_step else None,
                text=row.steps[step] if self.by_step else row.text,
                score=float(self.scores[index]),
                good=bool(self.good[index]),
            )
            by_prefix.setdefault((row.id, *row.steps[: step + 1]), mistake)  # Solutions may share a prefix.
        return list(by_prefix.values())

    def _thresholds(self) -> list[float]:
        if self._are_probabilities:
            return THRESHOLDS
        return sorted(set(np.quantile(self.scores, THRESHOLDS).tolist()))

    def _hits(self, threshold: float) -> np.ndarray:
        """Says for each solution whether the first score below the threshold is its first error, or both are absent."""
        if not self.by_step:
            return np.asarray((self.scores >= threshold) == self.good)
        hits = []
        for row in self.rows:
            predicted = [score >= threshold for score in prefix_scores(row.step_scores or [], self.pooling)]
            hits.append(first_error(predicted) == first_error(row.labels or []))
        return np.array(hits)
