"""Loads a task's environment, and refuses one that cannot be played."""

from functools import cache
from typing import Any

from mshep_rl.agents.gym_agent import make_env
from mshep_rl.agents.loop import agent_loop
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.tasks import Task


def check_environment(task: Task) -> None:
    """Refuses an environment that cannot be built, or cannot be played outside PPO."""

    async def build() -> None:
        if task.gym:
            with agent_loop().calling(task.gym, "being built"):
                make_env(task).close()
        else:
            agent_class_in(str(task.agent))

    agent_loop().run(build())


@cache
def executor_in(file: str) -> Any:
    """Returns the `AgentExecutor` of an agent file, built once for the process. Call it on the agents' loop."""
    executor_class = user_code.find(f"{file}:AgentExecutor")
    with agent_loop().calling(file, "building its AgentExecutor"):
        return executor_class()


def agent_class_in(file: str) -> Any:
    """Returns the class of an agent file's agents, for a caller that plays the turns in its executor's place."""
    executor = executor_in(file)
    if not (hasattr(executor, "agent_instance_cls") and type(executor).execute.__module__.startswith("openrlhf.")):
        raise ConfigError(
            f"the AgentExecutor of {file} has an `execute` of its own, which only PPO can follow. "
            "For the other stages, use MultiTurnAgentExecutor's"
        )
    return executor.agent_instance_cls
