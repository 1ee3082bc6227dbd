"""Plays actions against a task's environment outside PPO, and refuses an environment that does not replay alike."""

import asyncio
import copy
import math
from collections.abc import Awaitable, Iterable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar

from mshep_rl.agents.episode import Recorder
from mshep_rl.agents.gym_agent import GymAgent, make_env
from mshep_rl.agents.loop import agent_loop
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.models import Tokenizer
from mshep_rl.records import Episode, Problem, Solution
from mshep_rl.tasks import Task

Result = TypeVar("Result")

_AT_ONCE = 256
_REPLAYS_CHECKED = 3


class Player:
    """One episode, in which the caller chooses the actions. Its coroutines run through `together`."""

    def __init__(self, task: Task, problem: Problem, tokenizer: Tokenizer | None) -> None:
        """Takes the policy's tokenizer. If no policy is to read the texts, it may be None, and there is no chat."""
        self._task = task
        self._problem = problem
        self._tokenizer = tokenizer
        self._label = copy.deepcopy(problem.label)  # An agent may change it.
        self.recorder = Recorder(str(task.environment), problem)
        self.texts: list[str] = []
        """What the policy has read and written: the opening, and then each action and its feedback."""

    async def start(self, actions: Iterable[str] = ()) -> None:
        """Resets the environment, and plays the actions for as long as it takes them."""
        task = self._task
        if task.gym:
            self.recorder.start(GymAgent, task, self._problem, self._tokenizer)
        else:
            self.recorder.start(_agent_class(task))
        prompt = task.render(self._problem.problem, self._tokenizer)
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

    async def replay(self, recorded: Episode) -> None:
        """Plays the recorded turns again, and refuses an environment that answers otherwise than it did."""
        await self.start(turn.action for turn in recorded.turns)
        difference = _difference(recorded, self.recorder.finish(), self.recorder.is_over)
        if difference:
            self.refuse(difference)

    def refuse(self, difference: str) -> None:
        raise DataError(
            f"{self.recorder.name} does not replay alike: for the problem {self._problem.problem[:60]!r}, "
            f"{difference}. A turn's label needs the same answers to the same actions, so seed whatever is random "
            "from the problem"
        )

    async def finish(self, last_turn_cut_off: bool = False) -> Episode:
        if self._task.gym:
            self.recorder.close()
        return self.recorder.finish(last_turn_cut_off)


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
        await player.start(actions)
        return await player.finish(), player.texts

    played = []
    for start in range(0, len(scripts), _AT_ONCE):
        played += together(one(*script) for script in scripts[start : start + _AT_ONCE])
    return played


def check_replay(task: Task, solutions: Sequence[Solution], tokenizer: Tokenizer) -> None:
    """Plays whole episodes again, a few times each. Rollouts replay only prefixes, and so never check an outcome."""

    async def one(solution: Solution) -> None:
        player = Player(task, solution, tokenizer)
        recorded = solution.episode
        await player.start(solution.steps)
        again = await player.finish()
        difference = _difference(recorded, again, is_over=False)
        if not (difference or recorded.cut_off) and (again.cut_off or again.succeeded != recorded.succeeded):
            difference = "the episode now ends with another outcome, or does not end"
        if difference:
            player.refuse(difference)

    for _ in range(_REPLAYS_CHECKED):
        together(map(one, solutions))


def _difference(recorded: Episode, again: Episode, is_over: bool) -> str | None:
    """Says where a replay first differs from the record. `is_over` is whether it has ended where more should follow."""
    if again.first_observation != recorded.first_observation:
        return (
            f"the first observation was {recorded.first_observation!r:.80}, and is now {again.first_observation!r:.80}"
        )
    for number, (old, new) in enumerate(zip(recorded.turns, again.turns, strict=False), 1):
        if old.observation != new.observation:
            return f"turn {number} was answered by {old.observation!r:.80}, and now by {new.observation!r:.80}"
        if not math.isclose(old.reward, new.reward, rel_tol=1e-6, abs_tol=1e-9):
            return f"turn {number} was paid {old.reward:g}, and now {new.reward:g}"
    if is_over or len(again.turns) < len(recorded.turns):
        return f"the episode went on after turn {len(again.turns)}, and now ends there"
    return None


def check_environment(task: Task) -> None:
    """Refuses an environment that cannot be built, or cannot be played outside PPO."""

    async def build() -> None:
        if task.gym:
            with agent_loop().calling(task.gym, "being built"):
                make_env(task).close()
        else:
            _agent_class(task)

    agent_loop().run(build())


@cache
def executor_in(file: str) -> Any:
    """Returns the `AgentExecutor` of an agent file, built once for the process. Call it on the agents' loop."""
    executor_class = user_code.find(f"{file}:AgentExecutor")
    with agent_loop().calling(file, "building its AgentExecutor"):
        return executor_class()


def _agent_class(task: Task) -> Any:
    executor = executor_in(str(task.agent))
    if not (hasattr(executor, "agent_instance_cls") and type(executor).execute.__module__.startswith("openrlhf.")):
        raise ConfigError(
            f"the AgentExecutor of {task.agent} has an `execute` of its own, which only PPO can follow. "
            "For the other stages, use MultiTurnAgentExecutor's"
        )
    return executor.agent_instance_cls
