"""The wrappers of `wrappers.py` for a whole vector, which load one reward model and call it once for each step."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from mshep_rl.gym.rewards import Info, Scores, Shaper, ShapingSource, Tally, Transition
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ScorerSource

_KEYS_READ = ("problem", "steps", "observations", "correct", "answered", "step_scores", "orm_score")


class _Rewarding(VectorWrapper):
    """Hands the results of all the environments' actions to its `rewarder` together."""

    rewarder: Scores | Shaper

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._tallies: dict[int, Tally] = {}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._begin_episodes(infos)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        transitions = {}
        for index in range(self.num_envs):
            own = _infos_of_the_action(infos, index)
            if own["actions"][index]:  # Otherwise this step has only reset it.
                transitions[index] = Transition(
                    self._tallies[index],
                    reward=float(rewards[index]),
                    is_last=bool(terminated[index] or truncated[index]),
                    info={key: own[key][index] for key in _KEYS_READ if _has(own, key, index)},
                )
        self.rewarder.reward(list(transitions.values()))
        for index, transition in transitions.items():
            rewards[index] = transition.reward
            self._add_info(_infos_of_the_action(infos, index), transition.added, index)
        self._begin_episodes(infos)
        return observations, rewards, terminated, truncated, infos

    def _begin_episodes(self, infos: Info) -> None:
        for index in np.flatnonzero(infos["_actions"] & (infos["actions"] == 0)):
            self._tallies[int(index)] = Tally()


def _infos_of_the_action(infos: Info, index: int) -> Info:
    """Returns `final_info` for an environment that was reset in the step that ended it, and otherwise `infos`."""
    own: Info = infos["final_info"] if _has(infos, "final_info", index) else infos
    return own


def _has(infos: Info, key: str, index: int) -> bool:
    return key in infos and bool(infos[f"_{key}"][index])


class _WithScorer(_Rewarding):
    """Asks a reward model to score all the responses so far."""

    kind: Kind
    rewarder: Scores

    def __init__(self, env: VectorEnv, model: ScorerSource) -> None:
        super().__init__(env)
        vector: Any = env.unwrapped  # Both of Gymnasium's vectors have these methods, but their base class has not.
        self.rewarder = Scores(model, self.kind, vector.get_attr("task"))
        vector.set_attr("task", self.rewarder.tasks)

    def close(self, **kwargs: Any) -> None:
        self.rewarder.close()
        super().close(**kwargs)


class PrmReward(_WithScorer):
    """Adds each step's raw score to its environment's reward, and puts the scores in `infos["step_scores"]`."""

    kind: Kind = "prm"


class OrmReward(_WithScorer):
    """Adds the outcome model's score to the reward of each episode that ends, and puts it in `infos["orm_score"]`."""

    kind: Kind = "orm"


class ShapedReward(_Rewarding):
    """Replaces each environment's reward by what a shaping config gives, as `mshep_rl.gym.ShapedReward` does."""

    def __init__(self, env: VectorEnv, shaping: ShapingSource = "default") -> None:
        super().__init__(env)
        self.rewarder = Shaper(shaping, env)
        self.shaping = self.rewarder.shaping
        self.pays_at_end = self.rewarder.pays_at_end
