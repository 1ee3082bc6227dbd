"""One episode, recorded turn by turn. OpenRLHF keeps only the sum of the turns' rewards."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mshep_rl.agents.gym_agent import PLAIN_TEXT, TRUNCATED, GymAgent, States
from mshep_rl.agents.loop import agent_loop
from mshep_rl.errors import UserCodeError
from mshep_rl.records import Episode, Problem, Turn

logger = logging.getLogger(__name__)

Agent = Any
"""An object with the `reset` and `step` of OpenRLHF's `AgentInstanceBase`."""

_SUCCESS_ABOVE = 0.5


class Recorder:
    """Stands between an agent and the loop that plays it. It refuses a bad reply, and keeps each turn."""

    def __init__(self, name: str, problem: Problem) -> None:
        self.name = name
        """The agent's file, or the id of the Gymnasium environment."""
        self.turns: list[Turn] = []
        self.opening = ""
        """The text that the policy continues in its first turn."""
        self.is_over = False
        """Whether the environment takes no more actions."""
        self._problem = problem
        self._loop = agent_loop()
        self._agent: Agent = None
        self._first_observation: str | None = None
        self._truncated = False
        self._score = 0.0

    def start(self, make_agent: Callable[..., Agent], /, *arguments: object, **keywords: object) -> Agent:
        """Builds the agent, and returns it with its `reset` and `step` recorded."""
        with self._loop.calling(self.name, self._place("the start")):
            if self._agent is not None:
                raise ValueError("its executor builds several agents for one episode, whose turns we cannot tell apart")
            self._agent = make_agent(*arguments, **keywords)
        return _RecordedAgent(self._agent, self)

    async def reset(self, states: States, **keywords: object) -> States:
        prompt = states["observation"]
        with self._loop.calling(self.name, self._place("the reset")):
            reply = await self._agent.reset(states, **keywords)
            self.opening = _text(_with_keys(reply, "reset", "observation"), "observation")
            if not self.opening:
                raise ValueError("its first observation is empty, so the policy has nothing to continue")
        if PLAIN_TEXT in reply:
            self._first_observation = reply[PLAIN_TEXT]
        elif self.opening != prompt:
            self._first_observation = self.opening
        return dict(reply)

    async def step(self, states: States, **keywords: object) -> States:
        action = states["action_text"]
        with self._loop.calling(self.name, self._place(f"turn {len(self.turns) + 1}, after {action[-60:]!r},")):
            reply = await self._agent.step(states, **keywords)
            _with_keys(reply, "step", "rewards", "environment_feedback", "done")
            feedback = _text(reply, "environment_feedback")
            reward = _number(reply, "rewards")
            self._score = reward if reply.get("scores") is None else _number(reply, "scores")
            self.is_over = bool(reply["done"])
        self._truncated = reply.get(TRUNCATED, False)
        self.turns.append(Turn(action, reply.get(PLAIN_TEXT, feedback), reward))
        return {**reply, "rewards": np.float64(reward)}  # OpenRLHF calls its `item`.

    def close(self) -> None:
        """Closes a Gymnasium environment. A failure is only logged, so that it hides no earlier one."""
        agent, self._agent = self._agent, None
        if not isinstance(agent, GymAgent) or self._loop.has_hung:  # After a hang, another thread may still use it.
            return
        try:
            with self._loop.calling(self.name, self._place("the closing")):
                agent.close()
        except UserCodeError as error:
            logger.warning("%s", error)

    def episode(self, last_turn_cut_off: bool = False) -> Episode:
        """Returns the record. An episode is done only if the environment ended it after a whole action."""
        cut_off = last_turn_cut_off or self._truncated or not self.is_over
        first_observation = None if self._first_observation == self._problem.problem else self._first_observation
        succeeded = not cut_off and self._score > _SUCCESS_ABOVE
        return Episode(tuple(self.turns), first_observation, cut_off, succeeded)

    def _place(self, moment: str) -> str:
        return f"{moment} of the problem {self._problem.problem[:60]!r}"


class _RecordedAgent:
    """An agent as its executor sees it. `reset` and `step` go through the recorder, and all else is the agent's own."""

    def __init__(self, agent: Agent, recorder: Recorder) -> None:
        vars(self).update(_agent=agent, reset=recorder.reset, step=recorder.step)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._agent, name, value)


def _with_keys(reply: object, method: str, *keys: str) -> Mapping[str, Any]:
    if not (isinstance(reply, Mapping) and all(key in reply for key in keys)):
        raise ValueError(f"`{method}` must return a dict with {', '.join(keys)}, but returned {reply!r:.200}")
    return reply


def _text(reply: Mapping[str, Any], key: str) -> str:
    text = reply[key]
    if not isinstance(text, str):
        raise ValueError(f"`{key}` must be text, not {text!r:.200}")
    text.encode()  # No tokenizer takes half a surrogate pair.
    return text


def _number(reply: Mapping[str, Any], key: str) -> float:
    """Returns a number as it is, or the only one in a list, an array or a tensor."""
    value = reply[key]
    number = value.tolist() if hasattr(value, "tolist") else value
    while isinstance(number, list) and len(number) == 1:
        (number,) = number
    if not (isinstance(number, int | float) and math.isfinite(number)):
        raise ValueError(f"`{key}` must be one finite number, not {value!r:.200}")
    return float(number)
