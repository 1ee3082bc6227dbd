"""Plays actions against a task's environment outside PPO."""

import asyncio
import copy
from collections.abc import Awaitable, Iterable, Sequence
from types import SimpleNamespace
from typing import TypeVar

from mshep_rl.agents.episode import Recorder
from mshep_rl.agents.gym_agent import GymAgent
from mshep_rl.agents.loading import agent_class_in
from mshep_rl.agents.loop import agent_loop
from mshep_rl.errors import ConfigError
from mshep_rl.models import Tokenizer
from mshep_rl.records import Episode, Problem
from mshep_rl.tasks import Task

Result = TypeVar("Result")

_AT_ONCE = 256


class Player:
    """One episode, in which the caller chooses the actions. Its coroutines run through `together`."""

    def __init__(self, task: Task, problem: Problem, tokenizer: Tokenizer | None) -> None:
        """Takes the policy's tokenizer. If no policy is to read the texts, it may be None, and there is no chat."""
        self.task = task
        self.problem = problem
        self._tokenizer = tokenizer
        self._label = copy.deepcopy(problem.label)  # An agent may change it.
        self.recorder = Recorder(str(task.environment), problem)
        self.texts: list[str] = []
        """What the policy has read and written: the opening, and then each action and its feedback."""

    async def start(self, actions: Iterable[str] = ()) -> None:
        """Resets the environment, and plays the actions for as long as it takes them."""
        task = self.task
        if task.gym:
            self.recorder.start(GymAgent, task, self.problem, self._tokenizer)
        else:
            self.recorder.start(agent_class_in(str(task.agent)))
        prompt = task.render(self.problem.problem, self._tokenizer)
        await self.recorder.reset({"observation": prompt, "label": self._label})
        self.texts = [self.recorder.opening]
        for action in actions:
            if not self.recorder.is_over:
                await self.act(action)

    async def act(self, action: str) -> None:
        sampling = SimpleNamespace()
        states = {"observation_text": "".join(self.texts), "action_text": action, "label": self._label}
        reply = await self.recorder.step(states | {"sampling_params": sampling})
        if vars(sampling) or reply.get("sampling_params") not in (None, sampling) or reply.get("environment_images"):
            raise ConfigError(
                f"{self.recorder.name} changes its sampling_params or shows images, which only PPO can follow. "
                "To end a turn at a text, set the task's turn_stop"
            )
        self.texts += [action, reply["environment_feedback"]]

    async def close(self) -> None:
        self.recorder.close()


def together(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Runs players' coroutines side by side, and returns their results."""

    async def gather() -> list[Result | BaseException]:
        return await asyncio.gather(*work, return_exceptions=True)

    results = []
    for result in agent_loop().run(gather()):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def play(
    task: Task, scripts: Sequence[tuple[Problem, Sequence[str]]], tokenizer: Tokenizer | None
) -> list[tuple[Episode, list[str]]]:
    """Plays each problem with its actions, and returns each episode with its player's `texts`."""

    async def one(problem: Problem, actions: Sequence[str]) -> tuple[Episode, list[str]]:
        player = Player(task, problem, tokenizer)
        try:
            await player.start(actions)
        finally:
            await player.close()
        return player.recorder.episode(), player.texts

    played = []
    for start in range(0, len(scripts), _AT_ONCE):
        played += together(one(*script) for script in scripts[start : start + _AT_ONCE])
    return played
