"""Wrappers that add a reward model's scores to the reward, and one that applies a shaping config."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ScorerSource, describe_scorer, load_scorer, score_kind
from mshep_rl.scoring.scorer import for_task
from mshep_rl.shaping import Facts, ResponseRewards, Shaping, load_shaping, pay
from mshep_rl.shaping.settings import ScoreKind, Terminal

Env = gymnasium.Env[str, str]
Transition = tuple[str, SupportsFloat, bool, bool, dict[str, Any]]


class _RunningTotal(gymnasium.Wrapper[str, str, str, str], RecordConstructorArgs):
    """Rewards each action with the change that it made to the response's total.

    An episode's rewards then add up to that total even where an action holds two steps, or lengthens the last one.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        self._total = 0.0
        return super().reset(seed=seed, options=options)

    def _raise_total_to(self, total: float) -> float:
        """Returns the reward that brings the episode's rewards up to `total`."""
        reward = total - self._total
        self._total = total
        return reward


class _WithScorer(_RunningTotal):
    """Asks a reward model to score the response so far."""

    kind: Kind

    def __init__(self, env: Env, model: ScorerSource) -> None:
        """Takes as `model` a scorer of any kind that `load_scorer` does."""
        RecordConstructorArgs.__init__(
            self, model=str(model) if isinstance(model, Path) else model, _disable_deepcopy=True
        )
        super().__init__(env)
        task = env.get_wrapper_attr("task")
        card = describe_scorer(model, self.kind)
        card.check(model, self.kind, task.step_rule)
        env.set_wrapper_attr("task", card.fitted(task))
        self._model = for_task(load_scorer(model, self.kind), task)
        self._loaded_here = self._model is not model

    def _score(self, info: dict[str, Any]) -> list[float]:
        return self._model.score([(info["problem"], info["steps"])])[0]

    def close(self) -> None:
        if self._loaded_here:
            self._model.close()
        super().close()


class PrmReward(_WithScorer):
    """Adds each step's raw score to the reward, and puts all the scores so far in `info["step_scores"]`."""

    kind: Kind = "prm"
    asks_prm = True

    @property
    def score_kind(self) -> ScoreKind | None:
        return score_kind(self._model)

    def step(self, action: str) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        scores = self._score(info)
        reward = float(reward) + self._raise_total_to(sum(scores))
        return observation, reward, terminated, truncated, info | {"step_scores": scores}


class OrmReward(_WithScorer):
    """When the episode ends, adds the outcome model's score to the reward, and puts it in `info["orm_score"]`."""

    kind: Kind = "orm"
    asks_orm = True

    def step(self, action: str) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            (score,) = self._score(info)
            reward = float(reward) + score
            info = info | {"orm_score": score}
        return observation, reward, terminated, truncated, info


class ShapedReward(_RunningTotal):
    """Replaces the reward by what a shaping config gives in PPO, without the KL term, which needs a policy.

    The last `info` holds `step_rewards` and `terminal_reward`, and `action_rewards`, which gives each action of the
    episode the rewards of the steps that it ended. Train on those if the shaping needs later steps, as `blame` does.

    >>> env = ShapedReward(gymnasium.make("mshep_rl:MathSteps-v0"), Shaping(terminal={"outcome_weight": 2}))
    >>> _ = env.reset(options={"problem": "1 + 2?", "answer": 3})
    >>> env.step("The answer is: 3")[1]
    2.0
    """

    def __init__(self, env: Env, shaping: str | Path | dict[str, Any] | Shaping = "default") -> None:
        RecordConstructorArgs.__init__(self, shaping=shaping)
        super().__init__(env)
        self.shaping = load_shaping(shaping)
        need_a_group = self.shaping.step.needing("a group")
        if need_a_group:
            raise ConfigError(f"{need_a_group[0]} at group_mean needs a group of responses, and an episode is only one")
        for kind in self.shaping.reward_models:
            if not env.has_wrapper_attr(f"asks_{kind}"):
                raise ConfigError(f"this shaping config needs the wrapper {kind.capitalize()}Reward inside it")
        if self.shaping.needs_prm:
            self.shaping.check_scores(env.get_wrapper_attr("score_kind"))
        look_ahead = self.shaping.step.needing("later steps")
        self.pays_at_end = bool(look_ahead)
        if look_ahead and self.shaping.steps_change_the_total:
            gymnasium.logger.warn(f"{', '.join(look_ahead)} needs later steps, so step rewards come at the end.")
        self._steps_alone = self.shaping.model_copy(update={"terminal": Terminal()})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        self._lengths: list[int] = []
        """The length of the response after each action, without the spaces that it ends in."""
        return super().reset(seed=seed, options=options)

    def step(self, action: str) -> Transition:
        observation, _, terminated, truncated, info = self.env.step(action)
        self._lengths.append(len("".join(info["steps"]).rstrip()))
        facts = Facts(steps=info["steps"], correct=False, answered=False, step_scores=info.get("step_scores"))
        if terminated or truncated:
            # A wrapper such as `TimeLimit` may have ended it, and then the environment has given no verdict.
            facts = replace(
                facts, correct=info.get("correct", False), answered=terminated, orm_score=info.get("orm_score")
            )
            (rewards,) = pay(self.shaping, [facts])
            total = rewards.total
            info = info | {
                "step_rewards": rewards.steps,
                "step_credit": rewards.credit,
                "terminal_reward": rewards.terminal,
                "action_rewards": self._by_action(facts.steps, rewards),
            }
        elif self.pays_at_end:
            total = 0.0
        else:
            total = pay(self._steps_alone, [facts])[0].total
        return observation, self._raise_total_to(total), terminated, truncated, info

    def _by_action(self, steps: Sequence[str], rewards: ResponseRewards) -> list[float]:
        """Gives each action the rewards of the steps whose text it completed, and the last the terminal one too."""
        by_action = [0.0] * len(self._lengths)
        for text, reward in zip(accumulate(steps), rewards.steps, strict=True):
            by_action[bisect_left(self._lengths, len(text.rstrip()))] += reward
        by_action[-1] += rewards.terminal
        return by_action
