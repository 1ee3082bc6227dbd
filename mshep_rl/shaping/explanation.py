"""Works out one response's rewards, returns and advantages step by step, for `mshep shape` to show."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.shaping.advantages import discounted_returns, returns, with_baseline
from mshep_rl.shaping.resolution import Resolved
from mshep_rl.shaping.rewards import Facts, ResponseRewards, pay
from mshep_rl.shaping.settings import GROUP_ESTIMATORS, Shaping
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_DECIMALS = 6


@dataclass(frozen=True)
class Explanation:
    """What a resolved shaping config gives the first response of a group."""

    resolved: Resolved
    facts: Facts
    group: list[ResponseRewards]
    """The rewards of the response, and then those of the other responses to its problem."""

    @classmethod
    def of(cls, resolved: Resolved, group: Sequence[Facts]) -> "Explanation":
        return cls(resolved, group[0], pay(resolved.shaping, group))

    @property
    def rewards(self) -> ResponseRewards:
        return self.group[0]

    @property
    def can_discount(self) -> bool:
        """Whether γ can be applied. On the token clock it depends on the tokenizer, which a record does not name."""
        return self.resolved.clock == "step" or self.resolved.gamma == 1

    def returns(self) -> list[float]:
        """Returns the return from each step on, discounted if it can be."""
        return _returns(self.rewards, self.resolved.gamma if self.can_discount else 1.0)

    def advantages(self) -> list[float] | None:
        """Returns each step's advantage, before KL and whitening. None if the group is not enough to tell them."""
        credit = self.rewards.credit
        if credit is None:
            return self._estimated(self.group)
        # The estimator then has only the terminal rewards and an environment's, and the credit is added.
        estimated = self._estimated([ResponseRewards(each.counted, each.terms) for each in self.group])
        if estimated is None:
            return None
        return [round(value + own, _DECIMALS) for value, own in zip(estimated, credit, strict=True)]

    def _estimated(self, group: list[ResponseRewards]) -> list[float] | None:
        estimator = self.resolved.estimator
        if estimator == "reinforce" and self.can_discount:
            return _returns(group[0], self.resolved.gamma)
        if estimator in GROUP_ESTIMATORS and len(group) > 1:
            steps = [each.steps for each in group]
            terminals = [each.terminal for each in group]
            rewards = with_baseline(estimator, self.resolved.shaping.baseline or "total", steps, terminals)
            return [round(value, _DECIMALS) for value in returns(rewards[0])[: len(steps[0])]]

        if estimator == "gae":
            lacking = "a critic's values"
        elif estimator == "reinforce":
            lacking = "the tokens, on the token clock"
        elif estimator in GROUP_ESTIMATORS:
            lacking = "other records with the same id"
        else:
            lacking = "a whole batch"
        logger.info("There are no advantages to show: %s needs %s.", estimator, lacking)
        return None


def group_of(chosen: Solution, solutions: Sequence[Solution], shaping: Shaping, task: Task) -> list[Facts]:
    """Returns the facts of the chosen record, and then of those other solutions to its problem that affect it."""
    needs_a_group = bool(shaping.step.needing("a group"))
    facts = Facts.of(chosen, task, must_grade=shaping.needs_outcome)
    recorded = chosen.model_extra or {}
    if "step_rewards" in recorded:  # It is one of PPO's samples, which record the tokens that weighed their steps.
        if needs_a_group:
            raise DataError("PPO's samples lack the rest of their group; read its `step_rewards`")
        return [replace(facts, step_ends=recorded.get("step_ends"))]
    if not needs_a_group and shaping.advantage.estimator not in GROUP_ESTIMATORS:
        return [facts]

    others = [solution for solution in solutions if solution.id == chosen.id for _ in range(solution.copies)]
    others.remove(chosen)
    if shaping.needs_prm and not needs_a_group:
        others = [other for other in others if other.step_scores is not None]
    return [facts, *(Facts.of(other, task, must_grade=shaping.needs_outcome) for other in others)]


def _returns(rewards: ResponseRewards, gamma: float) -> list[float]:
    by_step = np.array([rewards.steps], np.float32)
    by_step[:, -1:] += rewards.terminal
    return [round(value, _DECIMALS) for value in discounted_returns(by_step, gamma)[0].tolist()]
