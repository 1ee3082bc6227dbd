"""Wrappers that add a reward model's scores to the reward, and one that applies a shaping config."""

from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from mshep_rl.errors import ConfigError
from mshep_rl.gym.rewards import Info, Scores, Shaper, ShapingSource, Tally, Transition
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ScorerSource

Env = gymnasium.Env[str, str]


class _Rewarding(gymnasium.Wrapper[str, str, str, str], RecordConstructorArgs):
    """Hands each action's result to its `rewarder`."""

    rewarder: Scores | Shaper

    def __init__(self, env: Env) -> None:
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise ConfigError(f"this is a vector: wrap it in mshep_rl.gym.vector.{type(self).__name__}")
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        self._tally = Tally()
        return super().reset(seed=seed, options=options)

    def step(self, action: str) -> tuple[str, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        transition = Transition(self._tally, reward=float(reward), is_last=terminated or truncated, info=info)
        self.rewarder.reward([transition])
        return observation, transition.reward, terminated, truncated, info | transition.added


class _WithScorer(_Rewarding):
    """Asks a reward model to score the response so far."""

    kind: Kind
    rewarder: Scores

    def __init__(self, env: Env, model: ScorerSource) -> None:
        """Takes as `model` a scorer of any kind that `load_scorer` does."""
        RecordConstructorArgs.__init__(
            self, model=str(model) if isinstance(model, Path) else model, _disable_deepcopy=True
        )
        super().__init__(env)
        self.rewarder = Scores(model, self.kind, [env.get_wrapper_attr("task")])
        env.set_wrapper_attr("task", self.rewarder.tasks[0])

    def close(self) -> None:
        self.rewarder.close()
        super().close()


class PrmReward(_WithScorer):
    """Adds each step's raw score to the reward, and puts all the scores so far in `info["step_scores"]`."""

    kind: Kind = "prm"


class OrmReward(_WithScorer):
    """When the episode ends, adds the outcome model's score to the reward, and puts it in `info["orm_score"]`."""

    kind: Kind = "orm"


class ShapedReward(_Rewarding):
    """Replaces the reward by what a shaping config gives in PPO, without the KL term, which needs a policy.

    The last `info` holds `step_rewards` and `terminal_reward`, and `action_rewards`, which gives each action of the
    episode the rewards of the steps that it ended. Train on those if the shaping needs later steps, as `blame` does.

    >>> env = ShapedReward(gymnasium.make("mshep_rl:MathSteps-v0"), {"terminal": {"outcome_weight": 2}})
    >>> _ = env.reset(options={"problem": "1 + 2?", "answer": 3})
    >>> env.step("The answer is: 3")[1]
    2.0
    """

    def __init__(self, env: Env, shaping: ShapingSource = "default") -> None:
        RecordConstructorArgs.__init__(self, shaping=shaping)
        super().__init__(env)
        self.rewarder = Shaper(shaping, env)
        self.shaping = self.rewarder.shaping
        self.pays_at_end = self.rewarder.pays_at_end
