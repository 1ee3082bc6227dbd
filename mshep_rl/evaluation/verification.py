"""Chooses one of each problem's N candidates, and measures how often each way of choosing is right.

The ways are the paper's verifiers, and none sees the gold answer. Results name them `self_consistency` for the majority
vote, `prm` and `orm` for best-of-N, and `prm_vote` and `orm_vote` for the weighted votes. A tie goes to the candidate,
or the answer, that comes first.
"""

import logging
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from mshep_rl.config import RawConfig
from mshep_rl.errors import DataError
from mshep_rl.evaluation.intervals import Interval, wilson
from mshep_rl.evaluation.voting import MathsVotes, Votes, checked_votes
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import Pooling, Solution, by_problem
from mshep_rl.scoring.card import Kind
from mshep_rl.shaping.pooling import pooling_of, solution_score
from mshep_rl.tasks import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

Accuracies = dict[str, float]
"""The accuracy of each verifier by its name, between the bounds `pass_at_1` and `pass_at_n`."""
Subset = Mapping[int, int]
"""Some of a pool's samples: how often each candidate is among them, by its index, in the order of drawing."""

_SCORE_FIELDS: dict[Kind, str] = {"prm": "step_scores", "orm": "score"}
_LARGEST_LOGIT = 30
"""Not far past this a sigmoid rounds to 1, and different scores would tie."""
_MOST_SAMPLES = 2**20
_TITLES = {
    "self_consistency": "majority vote",
    "orm": "ORM, best of N",
    "orm_vote": "ORM-weighted vote",
    "prm": "PRM, best of N",
    "prm_vote": "PRM-weighted vote",
    "pass_at_n": "any of N right",
}


@dataclass(frozen=True)
class Pool:
    """One problem's candidates. Each counts as often as it was sampled."""

    candidates: list[Solution]
    answers: list[str | None]
    """The final answer that each candidate states."""
    votes: Votes
    scores: dict[Kind, list[float]]
    """Each candidate's one score from each kind of scorer, as a weight that a vote can add up."""

    @property
    def is_graded(self) -> bool:
        return all(candidate.correct is not None for candidate in self.candidates)

    @property
    def copies(self) -> list[int]:
        return [candidate.copies for candidate in self.candidates]

    def choices(self, subset: Subset | None = None) -> dict[str, int | None]:
        """Returns the index of each verifier's choice in `subset` or the whole pool, or None if none has an answer."""
        subset = subset or dict(enumerate(self.copies))
        indices = list(subset)
        copies = list(subset.values())
        votes = [self.votes[index] for index in indices]
        places = {"self_consistency": weighted_vote(votes, [1.0] * len(votes), copies)}
        for kind, all_scores in self.scores.items():
            scores = [all_scores[index] for index in indices]
            places[kind] = best_of_n(votes, scores)
            places[f"{kind}_vote"] = weighted_vote(votes, scores, copies)
        return {name: None if place is None else indices[place] for name, place in places.items()}

    def chosen(self, verifier: str) -> int:
        """Returns the index of one verifier's choice. Where no candidate states an answer, it is the first."""
        return self.choices()[verifier] or 0

    def accuracies(self, subset: Subset | None = None) -> Accuracies:
        """Returns 1 for each verifier whose choice is right, and else 0. `pass_at_1` is always the whole pool's."""
        correct = [float(bool(candidate.correct)) for candidate in self.candidates]
        accuracies = {"pass_at_1": weighted_mean(correct, self.copies)}
        for name, index in self.choices(subset).items():
            accuracies[name] = 0.0 if index is None else correct[index]
        accuracies["pass_at_n"] = max(correct[index] for index in subset) if subset else max(correct)
        return accuracies


def pools_of(
    candidates: Sequence[Solution], task: Task, kinds: Sequence[Kind], pooling: Pooling | None = None
) -> list[Pool]:
    """Returns each problem's pool. It grades the candidates that have a gold answer and no `correct`.

    `kinds` are the scores that all must have. With no `pooling`, step scores are pooled as their scorer recorded.
    """
    if pooling is None:
        pooling = pooling_of(candidates) if "prm" in kinds else "min"
    groups = by_problem(graded(candidates, task))
    weights = {kind: _weights(groups, kind, pooling) for kind in kinds}
    by_maths = MathsVotes()
    lost = 0
    pools = []
    for number, group in enumerate(groups):
        if task.checker or group[0].is_episode:
            verdicts = [task.check_solution(row) for row in group]
            answers = [verdict.answer for verdict in verdicts]
            votes = checked_votes(group, verdicts, task)
        else:
            answers = [None if row.answered is False else task.final_answer(row.text, row.cut_off) for row in group]
            votes = by_maths.cast(answers)
        lost += sum(bool(row.correct) and answer is None for row, answer in zip(group, answers, strict=True))
        pools.append(Pool(group, answers, votes, scores={kind: weights[kind][number] for kind in kinds}))
    if by_maths.timeouts:
        logger.warning("The grader timed out %d times in grouping answers, which then vote apart.", by_maths.timeouts)
    if lost:
        logger.warning("%d candidates are marked correct but state no answer, so no verifier can pick them.", lost)
    return pools


def verify(pools: Sequence[Pool]) -> Accuracies:
    """Returns each verifier's accuracy over the problems, with all their candidates."""
    return _mean([pool.accuracies() for pool in pools])


def scored_kinds(candidates: Sequence[Solution]) -> list[Kind]:
    """Returns the kinds of scorer whose scores any candidate has, the PRM first."""
    return [kind for kind, field in _SCORE_FIELDS.items() if any(getattr(row, field) is not None for row in candidates)]


def best_of_n(votes: Votes, scores: Sequence[float]) -> int | None:
    """Returns the index of the best-scored candidate among those that state an answer."""
    answered = [index for index, vote in enumerate(votes) if vote is not None]
    return max(answered, key=lambda index: scores[index], default=None)


def weighted_vote(votes: Votes, weights: Sequence[float], copies: Sequence[int]) -> int | None:
    """Returns the index of the heaviest candidate of the answer whose weights have the largest sum.

    Each copy of a candidate adds its weight.
    """
    voters: dict[int, list[int]] = {}
    for index, vote in enumerate(votes):
        if vote is not None:
            voters.setdefault(vote, []).append(index)
    if not voters:
        return None
    winners = max(voters.values(), key=lambda own: math.fsum(weights[index] * copies[index] for index in own))
    return max(winners, key=lambda index: weights[index])


def graded(candidates: Sequence[Solution], task: Task) -> list[Solution]:
    """Returns the candidates with `correct`, wherever it was missing and the task can decide it."""
    rows = []
    timeouts = 0
    for candidate in candidates:
        if candidate.correct is None and task.can_check(candidate):
            verdict = task.check(candidate, candidate.text, candidate.cut_off)
            timeouts += verdict.reason == "timeout"
            candidate = candidate.model_copy(update={"correct": verdict.correct})
        rows.append(candidate)
    warn_of_timeouts(timeouts, len(rows))
    return rows


def weighted_mean(values: Sequence[float], weights: Sequence[int]) -> float:
    return math.fsum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def _mean(rows: Sequence[Accuracies]) -> Accuracies:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def _weights(groups: Sequence[Sequence[Solution]], kind: Kind, pooling: Pooling) -> list[list[float]]:
    """Returns each candidate's one score, problem by problem, as a weight that a vote can add up.

    With a negative weight, a further candidate would count against its own answer. So if any score is negative, as a
    raw logit may be, all go through a sigmoid. Other scores are weights already, whatever their scale.
    """
    field = _SCORE_FIELDS[kind]
    if kind == "orm":
        pooling = "last"  # Its one score is pooled as a list of one.

    def scores_of(row: Solution) -> list[float]:
        scores = getattr(row, field)
        if scores is None:
            raise DataError(
                f"a candidate for problem {row.id} has no `{field}`: run `mshep score` first, "
                "and remove the rows that --skip-too-long leaves unscored"
            )
        return [float(scores)] if kind == "orm" else scores

    all_scores = [score for group in groups for row in group for score in scores_of(row)]
    if min(all_scores, default=0) >= 0 or pooling == "sum":  # That pooling takes its own sigmoid.
        return [[solution_score(scores_of(row), pooling) for row in group] for group in groups]

    scale = max(1, max(map(abs, all_scores)) / _LARGEST_LOGIT)
    logit = "score" if scale == 1 else f"score / {scale:.3g}"
    logger.info(f"`{field}` has negative values, so it is taken for logits: pooling and votes use sigmoid({logit}).")

    def probabilities(row: Solution) -> list[float]:
        return [1 / (1 + math.exp(-score / scale)) for score in scores_of(row)]

    return [[solution_score(probabilities(row), pooling) for row in group] for group in groups]


# Accuracy against N


@dataclass(frozen=True)
class CurvePoint:
    """The verifiers' accuracies with `n` candidates for each problem, and their 95% intervals over the problems."""

    n: int
    accuracies: Accuracies
    intervals: dict[str, Interval]

    def as_json(self) -> RawConfig:
        return {"n": self.n, **self.accuracies, "intervals": self.intervals}

    @classmethod
    def from_json(cls, saved: RawConfig) -> "CurvePoint":
        intervals = {name: (low, high) for name, (low, high) in saved["intervals"].items()}
        return cls(n=saved["n"], accuracies={name: saved[name] for name in intervals}, intervals=intervals)


def accuracy_curve(pools: Sequence[Pool], draws: int = 20, seed: int = 0) -> list[CurvePoint]:
    """Returns a point for N = 1, 2, 4... and for the largest pool. Each is the mean over `draws` random subsets.

    A problem with fewer than N samples uses all that it has.
    """
    largest = max(sum(pool.copies) for pool in pools)
    if largest > _MOST_SAMPLES:
        raise DataError(f"a problem has {largest:,} samples by their `copies`, past the limit of {_MOST_SAMPLES:,}")
    powers_of_two = [2**exponent for exponent in range(largest.bit_length())]
    rng = random.Random(seed)
    curve = []
    for n in sorted({*powers_of_two, largest}):
        accuracies = _mean([_accuracies_among(pool, n, draws, rng) for pool in pools])
        intervals = {name: wilson(accuracy, len(pools)) for name, accuracy in accuracies.items()}
        curve.append(CurvePoint(n, accuracies, intervals))
    return curve


def _accuracies_among(pool: Pool, n: int, draws: int, rng: random.Random) -> Accuracies:
    """Returns a pool's accuracies among `n` of its samples. They are exact for one sample and for all."""
    copies = pool.copies
    if n >= sum(copies):
        return pool.accuracies()
    indices = range(len(copies))
    # These are drawn for n = 1 too, since the later points of a seed's curve depend on the numbers used up here.
    subsets = [Counter(rng.sample(indices, n, counts=copies)) for _ in range(draws)]
    weights = [1] * draws
    if n == 1:
        subsets = [Counter([index]) for index in indices]
        weights = copies
    rows = [pool.accuracies(subset) for subset in subsets]
    return {name: weighted_mean([row[name] for row in rows], weights) for name in rows[0]}


def plot_curve(curve: Sequence[CurvePoint]) -> "Figure":
    """Returns a plot with a line for each verifier, and a bar for each interval."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    ns = [point.n for point in curve]
    for number, (name, title) in enumerate(_TITLES.items()):
        if name not in curve[0].accuracies:
            continue
        color = f"C{number}"
        style = ":" if name == "pass_at_n" else "o-"
        axes.plot(ns, [point.accuracies[name] for point in curve], style, color=color, label=title, markersize=3)
        lows, highs = zip(*(point.intervals[name] for point in curve), strict=True)
        shifted = [n * 1.025 ** (number - 2.5) for n in ns]  # Bands, or bars in one place, would hide each other.
        axes.vlines(shifted, lows, highs, color=color, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="N, candidates a problem", ylabel="accuracy, with 95% intervals", xticks=ns, xticklabels=ns)
    figure.legend(loc="outside right upper")
    return figure
