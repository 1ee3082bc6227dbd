"""How often each way of choosing an answer is right."""

import logging
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from mshep_rl.data.logits import as_probabilities
from mshep_rl.errors import DataError
from mshep_rl.evaluation.checked_votes import checked_votes
from mshep_rl.evaluation.grouping import MathsVotes
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.evaluation.selection import best_of_n, self_consistency, weighted_vote
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import Solution, by_problem
from mshep_rl.shaping.pooling import Pooling, pooling_of, solution_score
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Verifier = Literal["prm", "orm"]
_FIELDS: dict[Verifier, str] = {"prm": "step_scores", "orm": "score"}
_MOST_DRAWN = 2**20

Draw = Mapping[int, int]
"""A subset of a pool's samples: how often each candidate is in it, by its index, in the order of drawing."""


@dataclass(frozen=True)
class Pool:
    """One problem's candidates. Each counts as often as it was sampled."""

    candidates: list[Solution]
    answers: list[str | None]
    votes: list[int | None]
    scores: dict[Verifier, list[float]]

    @property
    def is_graded(self) -> bool:
        return all(candidate.correct is not None for candidate in self.candidates)

    @property
    def copies(self) -> list[int]:
        """How often each candidate was sampled."""
        return [candidate.copies for candidate in self.candidates]

    def choices(self, drawn: Draw | None = None) -> dict[str, int | None]:
        """Each verifier's candidate, among those that were drawn, or else among all."""
        drawn = drawn or dict(enumerate(self.copies))
        among, copies = list(drawn), list(drawn.values())
        cast = [self.votes[k] for k in among]
        chosen = {"self_consistency": self_consistency(cast, copies)}
        for kind, scores in self.scores.items():
            own = [scores[k] for k in among]
            chosen |= {kind: best_of_n(cast, own), f"{kind}_vote": weighted_vote(cast, own, copies)}
        return {name: None if k is None else among[k] for name, k in chosen.items()}

    def credits(self, drawn: Draw | None = None) -> dict[str, float]:
        """Says for each verifier whether its choice is right. `pass_at_1` is always that of the whole pool."""
        correct = [float(bool(candidate.correct)) for candidate in self.candidates]
        credit = {name: 0.0 if k is None else correct[k] for name, k in self.choices(drawn).items()}
        any_right = max(correct[k] for k in drawn) if drawn else max(correct)
        return {"pass_at_1": _weighted_mean(correct, self.copies), **credit, "pass_at_n": any_right}

    def mean_credits(self, n: int, draws: int, rng: random.Random) -> dict[str, float]:
        """Returns the credits among `n` of the samples: exact for one and for all, else the mean over `draws`."""
        every, copies = range(len(self.candidates)), self.copies
        if n >= sum(copies):
            return self.credits()
        subsets, weights = [Counter(rng.sample(every, n, counts=copies)) for _ in range(draws)], [1] * draws
        if n == 1:
            subsets, weights = [Counter([k]) for k in every], copies
        credits = [self.credits(subset) for subset in subsets]
        return {key: _weighted_mean([credit[key] for credit in credits], weights) for key in credits[0]}


def with_weights(
    candidates: list[Solution], kinds: Sequence[Verifier], pooling: Pooling | None = None
) -> list[Solution]:
    """Returns the candidates with scores that a vote can add up. Any order among the scores is kept."""
    if "orm" in kinds:
        candidates = as_probabilities(candidates, "score")
    if "prm" in kinds and (pooling or pooling_of(candidates)) != "sum":  # That pooling takes its own sigmoid.
        candidates = as_probabilities(candidates, "step_scores")
    return candidates


def pools_of(
    candidates: Sequence[Solution], task: Task, kinds: Sequence[Verifier], pooling: Pooling | None = None
) -> list[Pool]:
    """Grades the candidates that have a gold answer and no `correct`. `kinds` are the scores that all must have.

    With no `pooling`, step scores are pooled as their scorer recorded.
    """
    pooling = pooling or (pooling_of(candidates) if "prm" in kinds else "min")
    pools, by_maths = [], MathsVotes()
    for group in by_problem(graded(candidates, task)):
        if task.checker:
            verdicts = [task.check(solution, solution.text, solution.cut_off) for solution in group]
            answers, cast = [verdict.answer for verdict in verdicts], checked_votes(group, verdicts, task)
        else:
            answers = [None if row.answered is False else task.final_answer(row.text, row.cut_off) for row in group]
            cast = by_maths.cast(answers)
        scores = {kind: [_score(solution, kind, pooling) for solution in group] for kind in kinds}
        pools.append(Pool(group, answers, cast, scores))
    if by_maths.timeouts:
        logger.warning("The grader timed out %d times in grouping answers, which then vote apart.", by_maths.timeouts)
    lost = sum(
        bool(c.correct) and a is None for pool in pools for c, a in zip(pool.candidates, pool.answers, strict=True)
    )
    if lost:
        logger.warning("%d candidates are marked correct but state no answer, so no verifier can pick them.", lost)
    return pools


def verify(pools: Sequence[Pool]) -> dict[str, float]:
    """Accuracy over problems, with all their candidates."""
    rows = [pool.credits() for pool in pools]
    return {key: fmean(row[key] for row in rows) for key in rows[0]}


def accuracy_against_n(pools: Sequence[Pool], draws: int = 20, seed: int = 0) -> list[dict[str, Any]]:
    """For N = 1, 2, 4... up to the largest pool: the mean over `draws` random subsets, and its 95% interval.

    A problem with fewer than N samples uses all that it has. The interval is over problems.
    """
    rng, most = random.Random(seed), max(sum(pool.copies) for pool in pools)
    if most > _MOST_DRAWN:
        raise DataError(f"a problem has {most:,} samples by their `copies`, past the limit of {_MOST_DRAWN:,}")
    curve = []
    for n in sorted({most, *(2**k for k in range(most.bit_length()))}):
        rows = [pool.mean_credits(n, draws, rng) for pool in pools]
        means = {key: fmean(row[key] for row in rows) for key in rows[0]}
        curve.append({"n": n, **means, "intervals": {key: wilson(mean, len(pools)) for key, mean in means.items()}})
    return curve


def accuracy(solutions: Sequence[Solution]) -> float:
    """Returns pass@1: the mean over problems of the share of their samples that are right."""
    return fmean(
        _weighted_mean([bool(row.correct) for row in rows], [row.copies for row in rows])
        for rows in by_problem(solutions)
    )


def graded(candidates: Sequence[Solution], task: Task) -> list[Solution]:
    rows, timeouts = [], 0
    for candidate in candidates:
        if candidate.correct is None and task.can_check(candidate):
            verdict = task.check(candidate, candidate.text, candidate.cut_off)
            timeouts += verdict.reason == "timeout"
            candidate = candidate.model_copy(update={"correct": verdict.correct})
        rows.append(candidate)
    warn_of_timeouts(timeouts, len(rows))
    return rows


def _weighted_mean(values: Sequence[float], weights: Sequence[int]) -> float:
    return math.fsum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def _score(solution: Solution, kind: Verifier, pooling: Pooling) -> float:
    if (value := getattr(solution, _FIELDS[kind])) is None:
        raise DataError(
            f"a candidate for problem {solution.id} has no `{_FIELDS[kind]}`: run `mshep score` first, "
            "and remove the rows that --skip-too-long leaves unscored"
        )
    if kind == "orm":
        return float(value)
    return solution_score(value, pooling)
