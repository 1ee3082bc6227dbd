"""r_t = weight · transforms(p)_k at the end of step k, plus the terminal reward at the last token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from mshep_rl.errors import RewardError
from mshep_rl.shaping.settings import Shaping, Step, Terminal
from mshep_rl.shaping.transform import Texts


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


@dataclass(frozen=True)
class Payment:
    steps: list[float]
    """One reward a step."""
    terms: dict[str, float]
    """The parts of the terminal reward: `outcome`, `orm` and `no_answer`."""

    @property
    def terminal(self) -> float:
        return sum(self.terms.values())

    @property
    def total(self) -> float:
        return sum(self.steps) + self.terminal


def pay(shaping: Shaping, group: Sequence[Facts]) -> list[Payment]:
    """Returns the rewards of the responses to one problem. PPO, Gymnasium and `mshep shape` all call this."""
    if shaping.needs_prm:
        scores = [_one_score_a_step(facts) for facts in group]
        rewards = group_step_rewards(shaping.step, scores, [facts.steps for facts in group])
    else:
        rewards = [[0.0] * len(facts.steps) for facts in group]
    payments = []
    for steps, facts in zip(rewards, group, strict=True):
        outcome = float(facts.correct) if facts.outcome is None else facts.outcome
        payments.append(Payment(steps, terminal_terms(shaping.terminal, outcome, facts.answered, facts.orm_score)))
    return payments


def group_step_rewards(step: Step, scores: Sequence[Sequence[float]], texts: Texts = None) -> list[list[float]]:
    """Returns one reward for each step score of each response to one problem."""
    group = [[_finite(score, "a step score") for score in row] for row in scores]
    # A config may take probabilities out of their range on purpose, as `clip` before `center` does.
    from_probabilities = _first_outside_0_to_1(group) is None
    for transform in step.transforms:
        outside = _first_outside_0_to_1(group) if transform.needs_probabilities and not from_probabilities else None
        if outside is not None:
            raise RewardError(
                f"the transform {transform.type} needs values from 0 to 1, and {outside} is not a probability: "
                "have the scorer return probabilities, or use another transform"
            )
        group = transform.on_group(group, texts)
    return [[step.weight * value + 0.0 for value in x] for x in group]  # Adding 0.0 turns -0.0 into 0.0.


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
