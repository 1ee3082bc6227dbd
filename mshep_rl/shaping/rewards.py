"""Gives a response its rewards: by step in `pay`, and by token in `token_rewards`, for trainers other than OpenRLHF.

The reward is weight · transforms(scores)_k at the end of step k, plus the terminal reward at the last token.
An agent's step is a turn, and may also earn what the environment paid for it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mshep_rl.errors import ConfigError, DataError, RewardError
from mshep_rl.models import Tokenizer
from mshep_rl.records import Solution
from mshep_rl.shaping.advantages import Array
from mshep_rl.shaping.settings import Shaping, Terminal, Turns, load_shaping
from mshep_rl.shaping.transforms.base import Response
from mshep_rl.steps import locate_steps
from mshep_rl.tasks import Task

Rows = Iterable[Any]
"""A list of lists, or a two-dimensional array of NumPy or torch."""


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
    turn_rewards: Sequence[float] | None = None
    """What the environment paid for each step. None if the response is no episode."""

    @classmethod
    def of(cls, solution: Solution, task: Task, *, must_grade: bool) -> "Facts":
        """Returns the facts of a record. One with no verdict is graded if `must_grade`, and else counts as wrong."""
        correct = solution.correct
        if correct is None and must_grade:
            correct = task.check_solution(solution).correct
        answered = not solution.cut_off if solution.is_episode else solution.answered
        if answered is None:
            answered = correct or task.final_answer(solution.text, solution.cut_off) is not None
        return cls(
            solution.steps,
            bool(correct),
            answered,
            step_scores=solution.step_scores,
            orm_score=solution.score,
            turn_rewards=solution.turn_rewards,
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
    """The parts of the terminal reward: `outcome`, `orm` and `no_answer`, and `turns` if those are summed."""
    credit: list[float] | None = None
    """Under `blame`, what PPO adds to each step's advantage. Unlike the rewards, it can blame the first step."""
    turns: list[float] | None = None
    """For an agent, the part of each of `steps` that its environment paid."""

    @property
    def counted(self) -> list[float]:
        """The part of each of `steps` that counts towards the total. The rest only carries the `credit`."""
        if self.credit is None:
            return self.steps
        return self.turns or [0.0] * len(self.steps)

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
    paid = []
    for steps, credit, facts in zip(step_rewards, credits, group, strict=True):
        terms = _terminal_terms(shaping.terminal, facts)
        turns = None
        if shaping.turns and shaping.turns.summed:
            terms["turns"] = math.fsum(_turn_rewards(shaping.turns, facts))
        elif shaping.turns:
            turns = _turn_rewards(shaping.turns, facts)
            steps = [from_the_prm + turn for from_the_prm, turn in zip(steps, turns, strict=True)]
        paid.append(ResponseRewards(steps=steps, terms=terms, credit=credit, turns=turns))
    return paid


def token_rewards(
    tokenizer: Tokenizer,
    responses: Rows,
    step_scores: Sequence[Sequence[float]],
    shaping: str | Path | Mapping[str, object] | Shaping = "default",
    step_rule: str = "line",
    *,
    mask: Rows | None = None,
    correct: Sequence[bool] | None = None,
    answered: Sequence[bool] | None = None,
    orm_scores: Sequence[float] | None = None,
    group_size: int = 1,
) -> Array:
    """Returns a (B, T) array with each step's reward on its last token, and the terminal reward on the response's.

    There is no KL term.

    Args:
        tokenizer: The policy's tokenizer.
        responses: The sampled token ids without their prompts, as lists or as a padded array.
        step_scores: For each response, a score for each step that `locate_steps` finds.
        shaping: A name in `recipes/shaping/`, a YAML file, or the keys themselves.
        step_rule: The rule that cuts a response into steps.
        mask: Which places of a padded array hold a token.
        correct: Whether each answer is right. The default shaping needs it.
        answered: Whether each response states an answer, for a shaping with `terminal.no_answer`.
        orm_scores: Each response's ORM score, for a shaping with `terminal.orm_weight`.
        group_size: The number of consecutive responses to each prompt.

    Example:
        rewards = token_rewards(tokenizer, response_ids, step_scores, correct=[True, False])
    """
    settings = load_shaping(shaping)
    if mask is None and hasattr(responses, "shape"):
        raise ConfigError("an array of responses needs its mask, or the last reward would fall on the padding")
    rows = [_as_array(row).astype(np.int64) for row in responses]
    if mask is None:
        mask = [np.ones(len(row)) for row in rows]
    places = [np.flatnonzero(_as_array(row)) for row in mask]
    _check_lengths(
        len(rows), mask=places, step_scores=step_scores, correct=correct, answered=answered, orm_scores=orm_scores
    )
    if settings.needs_outcome and correct is None:
        raise ConfigError("this shaping needs `correct`: give True or False for each response")
    if settings.terminal.no_answer and answered is None:
        raise ConfigError("this shaping needs `answered`: give True or False for each response")
    if group_size < 1 or len(rows) % group_size:
        raise ConfigError(f"group_size={group_size} does not divide the {len(rows)} responses")

    located = [locate_steps(tokenizer, row[own].tolist(), step_rule) for row, own in zip(rows, places, strict=True)]
    facts = [
        Facts(
            steps=response.steps,
            correct=correct is not None and bool(correct[k]),
            answered=answered is None or bool(answered[k]),
            step_scores=[float(score) for score in step_scores[k]],
            orm_score=None if orm_scores is None else float(orm_scores[k]),
            step_ends=response.ends,
        )
        for k, response in enumerate(located)
    ]
    on_tokens = np.zeros((len(rows), max(map(len, rows), default=0)), np.float32)
    for start in range(0, len(rows), group_size):
        for k, rewards in enumerate(pay(settings, facts[start : start + group_size]), start):
            if not len(places[k]):
                raise DataError(f"response {k} has no token to put a reward on")
            np.add.at(on_tokens[k], places[k][located[k].ends], rewards.steps)
            on_tokens[k, places[k][-1]] += rewards.terminal
    return on_tokens


def _step_rewards(shaping: Shaping, group: Sequence[Facts]) -> tuple[list[list[float]], list[list[float] | None]]:
    """Returns each response's step rewards, and the credit that the last transform gives its steps."""
    credits: list[list[float] | None] = [None] * len(group)
    if not shaping.needs_prm:
        return [[0.0] * len(facts.steps) for facts in group], credits

    weight = shaping.step.weight
    headroom = shaping.for_a_right_answer / weight
    responses = [Response(facts.steps, facts.step_lengths, facts.correct, headroom) for facts in group]
    values = [_checked_scores(facts) for facts in group]
    # A config may take probabilities out of their range on purpose, as `clip` before `center` does.
    scores_are_probabilities = all(0 <= score <= 1 for score in chain(*values))
    for transform in shaping.step.transforms:
        if transform.needs_probabilities and not scores_are_probabilities:
            outside = [value for value in chain(*values) if not 0 <= value <= 1]
            if outside:
                raise RewardError(
                    f"the transform {transform.type} needs values from 0 to 1, and {outside[0]} is not a probability: "
                    "have the scorer return probabilities, or use another transform"
                )
        credits = [transform.credit(x, response) for x, response in zip(values, responses, strict=True)]
        values = transform.on_group(values, responses)

    def weighted(x: list[float]) -> list[float]:
        return [_times(weight, value) for value in x]

    return [weighted(x) for x in values], [None if x is None else weighted(x) for x in credits]


def _turn_rewards(turns: Turns, facts: Facts) -> list[float]:
    if facts.turn_rewards is None:
        raise RewardError("the shaping config pays an environment's `turns`, but this response is no episode")
    return [_times(turns.weight, reward) for reward in facts.turn_rewards]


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


def _as_array(row: Any) -> NDArray[Any]:
    """Goes through a list, since NumPy cannot read a tensor that is on a GPU."""
    return np.asarray(row.tolist() if hasattr(row, "tolist") else row)


def _check_lengths(responses: int, **arguments: Sized | None) -> None:
    for name, values in arguments.items():
        if values is not None and len(values) != responses:
            raise DataError(f"{name} has {len(values)} rows for {responses} responses")
