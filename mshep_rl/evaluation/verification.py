"""Chooses one of each problem's candidates, and measures how often each way of choosing is right.

The ways are the paper's verifiers, and none sees the gold answer. Results name them `self_consistency` for the majority
vote, `prm` and `orm` for best-of-N, and `prm_vote` and `orm_vote` for the weighted votes. A tie goes to the candidate,
or the answer, that comes first.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.evaluation.voting import MathsVotes, Votes, checked_votes
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import Pooling, Solution, by_problem
from mshep_rl.scoring.card import Kind
from mshep_rl.shaping.pooling import pooling_of, solution_score
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Method = Literal["best_of_n", "weighted_vote", "self_consistency"]
"""A way of choosing, whichever scorer it uses."""
Accuracies = dict[str, float]
"""The accuracy of each verifier by its name, between the bounds `pass_at_1` and `pass_at_n`."""
Subset = Mapping[int, int]
"""Some of a pool's samples: how often each candidate is among them, by its index, in the order of drawing."""

_SCORE_FIELDS: dict[Kind, str] = {"prm": "step_scores", "orm": "score"}
_LARGEST_LOGIT = 30
"""Not far past this a sigmoid rounds to 1, and different scores would tie."""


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
        """How often each candidate was sampled."""
        return [candidate.copies for candidate in self.candidates]

    def choices(self, subset: Subset | None = None) -> dict[str, int | None]:
        """Returns the index of each verifier's choice within `subset`, or within the whole pool.

        It is None where no candidate states an answer.
        """
        subset = subset or dict(enumerate(self.copies))
        indices = list(subset)
        copies = list(subset.values())
        votes = [self.votes[index] for index in indices]
        places = {"self_consistency": self_consistency(votes, copies)}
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
    weighted_groups = by_problem(_with_weights(list(candidates), kinds, pooling))
    maths_votes = MathsVotes()
    pools = []
    for group, weighted in zip(by_problem(graded(candidates, task)), weighted_groups, strict=True):
        answers, votes = _answers_and_votes(group, task, maths_votes)
        scores = {kind: [_score(solution, kind, pooling) for solution in weighted] for kind in kinds}
        pools.append(Pool(candidates=group, answers=answers, votes=votes, scores=scores))
    if maths_votes.timeouts:
        logger.warning(
            "The grader timed out %d times in grouping answers, which then vote apart.", maths_votes.timeouts
        )
    _warn_of_unchoosable(pools)
    return pools


def verify(pools: Sequence[Pool]) -> Accuracies:
    """Returns each verifier's accuracy over the problems, with all their candidates."""
    return mean_accuracies([pool.accuracies() for pool in pools])


def rerank(scored: Sequence[Solution], task: Task, kind: Kind, pooling: Pooling | None = None) -> list[Solution]:
    """Returns each problem's best-scored solution among those that state an answer, or else its first solution."""
    return [pool.candidates[pool.chosen(kind)] for pool in pools_of(scored, task, [kind], pooling)]


def chosen_solutions(pools: Sequence[Pool], verifier: str) -> list[Solution]:
    """Returns a verifier's choice for each problem, with the fields `chosen_answer` and `chosen_by`."""
    solutions = []
    for pool in pools:
        index = pool.chosen(verifier)
        choice = {"chosen_answer": pool.answers[index], "chosen_by": verifier}
        solutions.append(pool.candidates[index].model_copy(update=choice))
    return solutions


def verifier_name(method: Method, kinds: Sequence[Kind]) -> str:
    """Returns the name that results give to a method under the first of these kinds of scorer."""
    if method == "self_consistency":
        return method
    if not kinds:
        raise DataError(f"--choose {method} needs scores: run `mshep score` first")
    return kinds[0] if method == "best_of_n" else f"{kinds[0]}_vote"


def scored_kinds(candidates: Sequence[Solution]) -> list[Kind]:
    """Returns the kinds of scorer whose scores any candidate has, the PRM first."""
    return [kind for kind, field in _SCORE_FIELDS.items() if any(getattr(row, field) is not None for row in candidates)]


def refuse_rollouts(candidates: Sequence[Solution], source: str) -> None:
    """Refuses a labelled file with added rollouts, which is no longer a fair sample of its model."""
    if any((candidate.model_extra or {}).get("from_rollout") for candidate in candidates):
        raise DataError(
            f"{source} has rollouts that labelling added, and may lack the problems that were never solved, so its "
            "accuracies would be wrong. Verify the solutions as they were sampled"
        )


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


def self_consistency(votes: Votes, copies: Sequence[int]) -> int | None:
    """Returns the index of a candidate with the most frequent answer."""
    return weighted_vote(votes, [1.0] * len(votes), copies)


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


def _with_weights(candidates: list[Solution], kinds: Sequence[Kind], pooling: Pooling | None = None) -> list[Solution]:
    """Returns the candidates with scores that a vote can add up. The order among the scores is kept."""
    if "orm" in kinds:
        candidates = _as_probabilities(candidates, "score")
    if "prm" in kinds and (pooling or pooling_of(candidates)) != "sum":  # That pooling takes its own sigmoid.
        candidates = _as_probabilities(candidates, "step_scores")
    return candidates


def mean_accuracies(rows: Sequence[Accuracies]) -> Accuracies:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def weighted_mean(values: Sequence[float], weights: Sequence[int]) -> float:
    return math.fsum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def _as_probabilities(rows: list[Solution], field: Literal["score", "step_scores"]) -> list[Solution]:
    """Returns the rows with a sigmoid applied to their scores, if any is negative, as a raw logit may be.

    A vote adds scores up, so with a negative one a further candidate would count against its own answer. Scores that
    are never negative are weights already, whatever their scale.
    """
    if field == "score":
        scores = [row.score for row in rows if row.score is not None]
    else:
        scores = [score for row in rows for score in row.step_scores or []]
    if min(scores, default=0) >= 0:
        return rows
    scale = max(1, max(map(abs, scores)) / _LARGEST_LOGIT)
    logger.info(
        "`%s` has negative values, so it is taken for logits: pooling and votes use sigmoid(%s).",
        field,
        "score" if scale == 1 else f"score / {scale:.3g}",
    )

    def sigmoid(score: float) -> float:
        return 1 / (1 + math.exp(-score / scale))

    def converted(row: Solution) -> Solution:
        value = getattr(row, field)
        if value is None:
            return row
        return row.model_copy(update={field: sigmoid(value) if field == "score" else list(map(sigmoid, value))})

    return [converted(row) for row in rows]


def _answers_and_votes(group: list[Solution], task: Task, maths_votes: MathsVotes) -> tuple[list[str | None], Votes]:
    if task.checker:
        verdicts = [task.check(solution, solution.text, solution.cut_off) for solution in group]
        return [verdict.answer for verdict in verdicts], checked_votes(group, verdicts, task)
    answers = [None if row.answered is False else task.final_answer(row.text, row.cut_off) for row in group]
    return answers, maths_votes.cast(answers)


def _score(solution: Solution, kind: Kind, pooling: Pooling) -> float:
    field = _SCORE_FIELDS[kind]
    value = getattr(solution, field)
    if value is None:
        raise DataError(
            f"a candidate for problem {solution.id} has no `{field}`: run `mshep score` first, "
            "and remove the rows that --skip-too-long leaves unscored"
        )
    return float(value) if kind == "orm" else solution_score(value, pooling)


def _warn_of_unchoosable(pools: Sequence[Pool]) -> None:
    count = 0
    for pool in pools:
        for candidate, answer in zip(pool.candidates, pool.answers, strict=True):
            if candidate.correct and answer is None:
                count += 1
    if count:
        logger.warning("%d candidates are marked correct but state no answer, so no verifier can pick them.", count)
