"""Works out the rewards of any number of environments at once, for the wrappers of one and of a vector alike."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import gymnasium

from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ScorerSource, describe_scorer, load_scorer, score_kind
from mshep_rl.scoring.scorer import Item, for_task
from mshep_rl.shaping import Facts, ResponseRewards, Shaping, load_shaping, pay
from mshep_rl.shaping.settings import Terminal
from mshep_rl.tasks import Task

Info = dict[str, Any]
ShapingSource = str | Path | dict[str, Any] | Shaping


@dataclass
class Tally:
    """What one wrapper remembers of an episode."""

    total: float = 0.0
    lengths: list[int] = field(default_factory=list)
    """The length of the response after each action, without the spaces that it ends in."""

    def raise_total_to(self, total: float) -> float:
        """Returns the reward that brings the episode's rewards up to `total`.

        They then add up to that total even where an action holds two steps, or lengthens the last one.
        """
        reward = total - self.total
        self.total = total
        return reward


@dataclass
class Transition:
    """What one environment returned for an action. A wrapper changes its `reward`, and fills in `added`."""

    tally: Tally
    reward: float
    is_last: bool
    info: Info
    added: Info = field(default_factory=dict)
    """The keys that join the info."""


class Scores:
    """Adds a reward model's raw scores to the rewards."""

    def __init__(self, model: ScorerSource, kind: Kind, tasks: Sequence[Task]) -> None:
        card = describe_scorer(model, kind)
        for task in tasks:
            card.check(model, kind, task.step_rule)
        self.kind = kind
        self.tasks = [card.fitted(task) for task in tasks]
        """The environments' tasks, made to cut steps as the model's were cut."""
        self.model = for_task(load_scorer(model, kind), tasks[0])
        self._loaded_here = self.model is not model

    def reward(self, transitions: Sequence[Transition]) -> None:
        """Scores all the transitions in one call. An ORM scores only those that end an episode."""
        asked = [transition for transition in transitions if self.kind == "prm" or transition.is_last]
        if not asked:
            return
        items = [_item(transition.info) for transition in asked]
        for transition, scores in zip(asked, self.model.score(items), strict=True):
            transition.reward += transition.tally.raise_total_to(sum(scores))
            transition.added = {"step_scores": scores} if self.kind == "prm" else {"orm_score": scores[0]}

    def close(self) -> None:
        if self._loaded_here:
            self.model.close()


def _item(info: Info) -> Item:
    """Puts each output of a tool before the next step, so that the scorer reads it but gives it no score."""
    before = ["", *info["observations"]]
    return info["problem"], [output + step for output, step in zip(before, info["steps"], strict=False)]


class Shaper:
    """Replaces the rewards by those of a shaping config."""

    def __init__(self, shaping: ShapingSource, inner: object) -> None:
        """Takes the wrapper or the environment that it wraps, in which it looks for the reward models."""
        self.shaping = load_shaping(shaping)
        need_a_group = self.shaping.step.needing("a group")
        if need_a_group:
            raise ConfigError(f"{need_a_group[0]} at group_mean needs a group of responses, and an episode is only one")
        scores = _scores_inside(inner)
        for kind in self.shaping.reward_models:
            if kind not in scores:
                raise ConfigError(f"this shaping config needs the wrapper {kind.capitalize()}Reward inside it")
        if self.shaping.needs_prm:
            self.shaping.check_scores(score_kind(scores["prm"].model))
        look_ahead = self.shaping.step.needing("later steps")
        self.pays_at_end = bool(look_ahead)
        if look_ahead and self.shaping.steps_change_the_total:
            gymnasium.logger.warn(f"{', '.join(look_ahead)} needs later steps, so step rewards come at the end.")
        self._steps_alone = self.shaping.model_copy(update={"terminal": Terminal()})

    def reward(self, transitions: Sequence[Transition]) -> None:
        for transition in transitions:
            info = transition.info
            transition.tally.lengths.append(len("".join(info["steps"]).rstrip()))
            facts = Facts(steps=info["steps"], correct=False, answered=False, step_scores=info.get("step_scores"))
            if transition.is_last:
                # A wrapper such as `TimeLimit` may have ended it, and then the environment has given no verdict.
                facts = replace(
                    facts,
                    correct=bool(info.get("correct")),
                    answered=bool(info.get("answered")),
                    orm_score=info.get("orm_score"),
                )
                (rewards,) = pay(self.shaping, [facts])
                total = rewards.total
                transition.added = {
                    "step_rewards": rewards.steps,
                    "step_credit": rewards.credit,
                    "terminal_reward": float(rewards.terminal),
                    "action_rewards": _by_action(transition.tally.lengths, facts.steps, rewards),
                }
            elif self.pays_at_end:
                total = 0.0
            else:
                total = pay(self._steps_alone, [facts])[0].total
            transition.reward = transition.tally.raise_total_to(total)


def _scores_inside(env: object) -> dict[Kind, Scores]:
    """Returns the outermost reward model of each kind among the wrappers. A vector has no `get_wrapper_attr`."""
    found: dict[Kind, Scores] = {}
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        rewarder = getattr(env, "rewarder", None)
        if isinstance(rewarder, Scores):
            found.setdefault(rewarder.kind, rewarder)
        env = env.env
    return found


def _by_action(lengths: Sequence[int], steps: Sequence[str], rewards: ResponseRewards) -> list[float]:
    """Gives each action the rewards of the steps whose text it completed, and the last the terminal one too."""
    by_action = [0.0] * len(lengths)
    for text, reward in zip(accumulate(steps), rewards.steps, strict=True):
        by_action[bisect_left(lengths, len(text.rstrip()))] += reward
    by_action[-1] += rewards.terminal
    return by_action
