"""A Gymnasium environment with text observations and actions, behind the interface of OpenRLHF's agents."""

import copy
import zlib
from typing import Any

import gymnasium
from gymnasium import spaces

from mshep_rl.agents import chat
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.models import Tokenizer, text_tokenizer
from mshep_rl.records import ENV_OPTIONS, ENV_SEED, Problem
from mshep_rl.tasks import Task

States = dict[str, Any]
"""What an agent's `reset` and `step` take and return."""

PLAIN_TEXT = "mshep_plain_text"
"""The key of a reply that holds the observation without the prompt and the chat template around it."""
TRUNCATED = "mshep_truncated"
"""The key of a reply which says that a limit, and not the task, has ended the episode."""

_NOT_TEXT = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete, spaces.Graph)
_OF_SEVERAL_PARTS = (spaces.Dict, spaces.Tuple, spaces.Sequence, spaces.OneOf)


class GymAgent:
    """One episode of the task's environment. All the episodes of one problem start from the same seed."""

    def __init__(self, task: Task, problem: Problem, tokenizer: Tokenizer | None) -> None:
        self._task = task
        self._problem = problem
        self._tokenizer = None if tokenizer is None else text_tokenizer(tokenizer)
        self._env = make_env(task)
        self._observation = ""

    async def reset(self, states: States) -> States:
        seed, options = _start_of(self._problem)
        observation, _ = self._env.reset(seed=seed, options=copy.deepcopy(options) or None)
        self._observation = _checked(observation)
        return {"observation": self._task.render(self._as_text(observation), self._tokenizer), PLAIN_TEXT: observation}

    async def step(self, states: States) -> States:
        action = states["action_text"]
        observation, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            new = feedback = ""  # The policy would never read it.
        else:
            new = self._what_is_new(_checked(observation), action)
            feedback = self._feedback(self._as_text(new), action)
        reply = {"rewards": reward, "environment_feedback": feedback, "done": terminated or truncated}
        reply["scores"] = float(info["is_success"]) if "is_success" in info else reward
        return reply | {PLAIN_TEXT: new, TRUNCATED: bool(truncated and not terminated)}

    def close(self) -> None:
        self._env.close()

    def _what_is_new(self, observation: str, action: str) -> str:
        """Returns the observation, less the text so far if the environment repeats that."""
        so_far, self._observation = self._observation, observation
        return observation.removeprefix(so_far + action) if so_far else observation

    def _feedback(self, observation: str, action: str) -> str:
        """Returns the text that stands between two actions. In a chat, the observation is the user's turn."""
        if not self._task.chat or self._tokenizer is None:
            return observation
        return chat.as_users_turn(observation, action, self._task, self._tokenizer)

    def _as_text(self, observation: str) -> str:
        return observation if self._tokenizer is None else chat.as_plain_text(observation, self._tokenizer)


def make_env(task: Task) -> gymnasium.Env[Any, Any]:
    """Builds the task's Gymnasium environment, and refuses one whose observations or actions are not text."""
    user_code.search_the_working_folder()
    env = gymnasium.make(str(task.gym), disable_env_checker=True, **task.gym_arguments or {})
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)  # Many environments for text declare none.
        if isinstance(space, _NOT_TEXT + _OF_SEVERAL_PARTS):
            env.close()
            raise ConfigError(f"its {name} is {space!s:.80}, but a language model needs text: wrap it")
    return env


def _start_of(problem: Problem) -> tuple[int, Any]:
    """Returns the seed and the options of `reset`. A seed with null options lets the environment draw the problem."""
    columns = problem.start_fields
    seed, options = columns.get(ENV_SEED), columns.get(ENV_OPTIONS)
    draws_its_own = seed is not None and ENV_OPTIONS in columns
    if options is None and not draws_its_own:  # A table has null where one row lacks a column that another has.
        options = {"problem": problem.problem, "answer": problem.answer}
    return zlib.crc32(problem.problem.encode()) if seed is None else int(seed), options


def _checked(observation: object) -> str:
    if not isinstance(observation, str):
        raise ValueError(f"an observation must be text, not {observation!r:.200}")
    return observation
