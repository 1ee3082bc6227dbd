"""r_t = weight · transforms(p)_k at the end of step k, plus the terminal reward at the last token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from mshep_rl.errors import RewardError
from mshep_rl.shaping.settings import Shaping, Step, Terminal
from mshep_rl.shaping.transform import Response


@dataclass(frozen=True)
class Facts:
    """All that is known of one response, from which its rewards follow."""

    steps: Sequence[str]
    correct: bool
    answered: bool
    step_scores: Sequence[float] | None = None
    orm_score: float | None = None
    """This and `step_scores` are None if that scorer was not asked."""
    outcome: float | None = None
    """What a user's reward function gave the response. None takes 1 for a right answer, and else 0."""
    step_ends: Sequence[int] | None = None
    """For each step, the index in the response of its last token. None if the caller has no tokens."""

    @property
    def step_lengths(self) -> list[int]:
        """The tokens of each step, or else its characters."""
        if self.step_ends is None:
            return [max(len(step), 1) for step in self.steps]
        return [end - before for before, end in pairwise([-1, *self.step_ends])]


@dataclass(frozen=True)
class Payment:
    steps: list[float]
    """One reward a step."""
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


def pay(shaping: Shaping, group: Sequence[Facts]) -> list[Payment]:
    """Returns the rewards of the responses to one problem. PPO, Gymnasium and `mshep shape` all call this."""
    rewards: list[list[float]] = [[0.0] * len(facts.steps) for facts in group]
    credits: list[list[float] | None] = [None] * len(group)
    if shaping.needs_prm:
        headroom = shaping.terminal.for_a_right_answer / shaping.step.weight
        responses = [Response(facts.step_lengths, facts.steps, facts.correct, headroom) for facts in group]
        rewards, credits = _shaped(shaping.step, [_one_score_a_step(facts) for facts in group], responses)
    payments = []
    for steps, credit, facts in zip(rewards, credits, group, strict=True):
        outcome = float(facts.correct) if facts.outcome is None else facts.outcome
        terms = terminal_terms(shaping.terminal, outcome, facts.answered, facts.orm_score)
        payments.append(Payment(steps, terms, credit))
    return payments


def group_step_rewards(
    step: Step, scores: Sequence[Sequence[float]], texts: Sequence[Sequence[str]] | None = None
) -> list[list[float]]:
    """Returns one reward for each step score of each response to one problem. For `blame`, call `pay`."""
    responses = [Response([1] * len(row), texts[k] if texts else None) for k, row in enumerate(scores)]
    return _shaped(step, scores, responses)[0]


def _shaped(
    step: Step, scores: Sequence[Sequence[float]], responses: Sequence[Response]
) -> tuple[list[list[float]], list[list[float] | None]]:
    """Returns each response's step rewards, and the credit that the last transform gives its steps."""
    group = [[_finite(score, "a step score") for score in row] for row in scores]
    credits: list[list[float] | None] = [None] * len(group)
    # A config may take probabilities out of their range on purpose, as `clip` before `center` does.
    from_probabilities = _first_outside_0_to_1(group) is None
    for transform in step.transforms:
        outside = _first_outside_0_to_1(group) if transform.needs_probabilities and not from_probabilities else None
        if outside is not None:
            raise RewardError(
                f"the transform {transform.type} needs values from 0 to 1, and {outside} is not a probability: "
                "have the scorer return probabilities, or use another transform"
            )
        credits = [transform.credit(x, response) for x, response in zip(group, responses, strict=True)]
        group = transform.on_group(group, responses)

    def weighted(x: list[float]) -> list[float]:
        return [step.weight * value + 0.0 for value in x]  # Adding 0.0 turns -0.0 into 0.0.

    return [weighted(x) for x in group], [None if x is None else weighted(x) for x in credits]


def step_rewards(step: Step, scores: Sequence[float]) -> list[float]:
    return group_step_rewards(step, [scores])[0]


def terminal_terms(terminal: Terminal, outcome: float, answered: bool, orm_score: float | None) -> dict[str, float]:
    if terminal.orm_weight and orm_score is None:
        raise RewardError("terminal.orm_weight is set, but there is no ORM score")
    return {
        "outcome": terminal.outcome_weight * outcome + 0.0,
        "orm": 0.0 if orm_score is None else terminal.orm_weight * _finite(orm_score, "the ORM's score") + 0.0,
        "no_answer": 0.0 if answered else terminal.no_answer,
    }


def terminal_reward(terminal: Terminal, *, correct: bool, answered: bool, orm_score: float | None) -> float:
    return sum(terminal_terms(terminal, correct, answered, orm_score).values())


def _one_score_a_step(facts: Facts) -> Sequence[float]:
    if facts.step_scores is None:
        raise RewardError("step.weight is set, but there are no step scores")
    if len(facts.step_scores) != len(facts.steps):
        raise RewardError(f"{len(facts.step_scores)} step scores for {len(facts.steps)} steps")
    return facts.step_scores


def _finite(score: float, what: str) -> float:
    if not math.isfinite(score):
        raise RewardError(f"{what} is {score}, not a probability or any other finite number")
    return score


def _first_outside_0_to_1(group: list[list[float]]) -> float | None:
    return next((value for value in chain(*group) if not 0 <= value <= 1), None)
