"""Gives a response its rewards.

The reward is weight · transforms(scores)_k at the end of step k, plus the terminal reward at the last token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from mshep_rl.errors import RewardError
from mshep_rl.records import Solution
from mshep_rl.shaping.settings import Shaping, Terminal
from mshep_rl.shaping.transforms.base import Response
from mshep_rl.tasks import Task


@dataclass(frozen=True)
class Facts:
    """All that is known of one response. Its rewards follow from these facts and a shaping config."""

    steps: Sequence[str]
    """The text of each step."""
    correct: bool
    """Whether its answer is right."""
    answered: bool
    """Whether it states an answer, and was not cut off."""
    step_scores: Sequence[float] | None = None
    """The PRM's score for each step. None if no PRM was asked."""
    orm_score: float | None = None
    """The ORM's score. None if no ORM was asked."""
    outcome: float | None = None
    """What a user's reward function gave the response. None takes 1 for a right answer, and else 0."""
    step_ends: Sequence[int] | None = None
    """For each step, the index in the response of its last token. None if the caller has no tokens."""

    @classmethod
    def of(cls, solution: Solution, task: Task, *, must_grade: bool) -> "Facts":
        """Returns the facts of a record. One with no verdict is graded if `must_grade`, and else counts as wrong."""
        correct = solution.correct
        if correct is None and must_grade:
            correct = task.check(solution, solution.text, solution.cut_off).correct
        answered = solution.answered
        if answered is None:
            answered = correct or task.final_answer(solution.text, solution.cut_off) is not None
        return cls(
            steps=solution.steps,
            correct=bool(correct),
            answered=answered,
            step_scores=solution.step_scores,
            orm_score=solution.score,
        )

    @property
    def step_lengths(self) -> list[int]:
        """The length of each step in tokens, or in characters if the tokens are not known."""
        if self.step_ends is None:
            return [max(len(step), 1) for step in self.steps]
        return [end - before for before, end in pairwise([-1, *self.step_ends])]


@dataclass(frozen=True)
class ResponseRewards:
    """The rewards of one response, without the KL term."""

    steps: list[float]
    """The reward at the end of each step."""
    terms: dict[str, float]
    """The parts of the terminal reward: `outcome`, `orm` and `no_answer`."""
    credit: list[float] | None = None
    """Under `blame`, what PPO adds to each step's advantage. Unlike the rewards, it can blame the first step."""

    @property
    def terminal(self) -> float:
        return sum(self.terms.values())

    @property
    def total(self) -> float:
        return sum(self.steps) + self.terminal


def pay(shaping: Shaping, group: Sequence[Facts]) -> list[ResponseRewards]:
    """Returns the rewards of the responses to one problem. PPO, Gymnasium and `mshep shape` all call this.

    Args:
        shaping: A shaping config, as `load_shaping` returns it.
        group: The facts of each response.

    >>> from mshep_rl.shaping import load_shaping
    >>> facts = Facts(steps=["a", "b"], correct=True, answered=True, step_scores=[0.9, 0.25])
    >>> (rewards,) = pay(load_shaping("clip"), [facts])
    >>> rewards.steps, rewards.terminal
    ([0.0, -0.25], 1.0)
    """
    step_rewards, credits = _step_rewards(shaping, group)
    return [
        ResponseRewards(steps=steps, terms=_terminal_terms(shaping.terminal, facts), credit=credit)
        for steps, credit, facts in zip(step_rewards, credits, group, strict=True)
    ]


def _step_rewards(shaping: Shaping, group: Sequence[Facts]) -> tuple[list[list[float]], list[list[float] | None]]:
    """Returns each response's step rewards, and the credit that the last transform gives its steps."""
    credits: list[list[float] | None] = [None] * len(group)
    if not shaping.needs_prm:
        return [[0.0] * len(facts.steps) for facts in group], credits

    weight = shaping.step.weight
    headroom = shaping.terminal.for_a_right_answer / weight
    responses = [
        Response(steps=facts.steps, lengths=facts.step_lengths, correct=facts.correct, headroom=headroom)
        for facts in group
    ]
    values = [_checked_scores(facts) for facts in group]
    # A config may take probabilities out of their range on purpose, as `clip` before `center` does.
    scores_are_probabilities = all(0 <= score <= 1 for score in chain(*values))
    for transform in shaping.step.transforms:
        if transform.needs_probabilities and not scores_are_probabilities:
            _check_probabilities(values, transform.type)
        credits = [transform.credit(x, response) for x, response in zip(values, responses, strict=True)]
        values = transform.on_group(values, responses)

    def weighted(x: list[float]) -> list[float]:
        return [_times(weight, value) for value in x]

    return [weighted(x) for x in values], [None if x is None else weighted(x) for x in credits]


def _terminal_terms(terminal: Terminal, facts: Facts) -> dict[str, float]:
    if terminal.orm_weight and facts.orm_score is None:
        raise RewardError("terminal.orm_weight is set, but there is no ORM score")
    outcome = float(facts.correct) if facts.outcome is None else facts.outcome
    orm_score = 0.0 if facts.orm_score is None else _finite(facts.orm_score, "the ORM's score")
    return {
        "outcome": _times(terminal.outcome_weight, outcome),
        "orm": _times(terminal.orm_weight, orm_score),
        "no_answer": 0.0 if facts.answered else terminal.no_answer,
    }


def _times(weight: float, value: float) -> float:
    return weight * value + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _checked_scores(facts: Facts) -> list[float]:
    if facts.step_scores is None:
        raise RewardError("step.weight is set, but there are no step scores")
    if len(facts.step_scores) != len(facts.steps):
        raise RewardError(f"{len(facts.step_scores)} step scores for {len(facts.steps)} steps")
    return [_finite(score, "a step score") for score in facts.step_scores]


def _finite(score: float, what: str) -> float:
    if not math.isfinite(score):
        raise RewardError(f"{what} is {score}, not a probability or any other finite number")
    return score


def _check_probabilities(group: list[list[float]], transform: str) -> None:
    for value in chain(*group):
        if not 0 <= value <= 1:
            raise RewardError(
                f"the transform {transform} needs values from 0 to 1, and {value} is not a probability: "
                "have the scorer return probabilities, or use another transform"
            )
