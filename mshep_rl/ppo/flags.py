"""Reads the launcher's flags, and merges the shaping config into them. It contacts no server and loads no model."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, get_args

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError
from mshep_rl.models import CpuDtype
from mshep_rl.ppo import refusals, reward_func, upstream
from mshep_rl.ppo.rollout import ORACLE, RolloutSettings
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RETRY_S, is_url
from mshep_rl.scoring.loading import is_function
from mshep_rl.shaping import Resolved, Shaping, load_shaping, resolve
from mshep_rl.tasks import Task, load_task

_MODEL = "a folder or hub name, which is served for you; `mshep serve` URLs, with commas between; or module:function"
OUR_FLAGS: dict[str, tuple[type, Any, str]] = {
    "mshep.env": (str, None, "the task, which defines steps and final answers: a name in envs/, or a YAML file"),
    "mshep.shaping": (str, "default", "what each token is paid: a name in recipes/shaping/, or a YAML file"),
    "mshep.prm": (str, None, f"the process reward model: {_MODEL}; or {ORACLE}, for a built-in task's true labels"),
    "mshep.orm": (str, None, f"the outcome reward model: {_MODEL}"),
    "mshep.reward_gpus": (int, 1, "GPUs reserved for the models that are served for you; 0 serves them on the CPU"),
    "mshep.retry_seconds": (float, RETRY_S, "how long a reward server may be away before the run stops"),
    "mshep.cpu_dtype": (str, "float32", "what models on a CPU compute in: float32, bfloat16, or auto for the quicker"),
}


@dataclass(frozen=True)
class Rewards:
    """All that our flags settle. OpenRLHF's processes find it in `args.mshep`."""

    resolved: Resolved
    rollout: RolloutSettings
    models: dict[Kind, str]
    """As the user named them. Only those that the shaping config needs."""
    remote_url: str | None
    """Servers given by OpenRLHF's own flag, which must be asked for their kind."""
    gpus: int
    cpu_dtype: CpuDtype = "float32"

    @property
    def kinds(self) -> list[Kind]:
        return self.resolved.shaping.reward_models

    def describe(self) -> dict[str, Any]:
        task = self.rollout.task.model_dump(include={"step_rule", "answer_form", "checker"})
        if self.rollout.reward_func:
            task["reward_func"] = Path(self.rollout.reward_func).name  # The folder differs for each Ray job.
        return {"format_version": 1, "shaping": self.resolved.table(), "task": task, "models": self.models}


@dataclass(frozen=True)
class Plan:
    flags: dict[str, Any]
    """OpenRLHF's flags under their dotted names, with its defaults filled in."""
    explicit: frozenset[str]
    rewards: Rewards | None = None
    """None when no flag of ours was given: the run is then stock OpenRLHF."""
    warnings: list[str] = field(default_factory=list)


def make_parser() -> argparse.ArgumentParser:
    parser = upstream.stock_parser()
    parser.prog = "python -m mshep_rl.train_ppo_ray"
    parser.error = _refuse  # type: ignore[method-assign]  # One message, in place of two screens of usage.
    group = parser.add_argument_group("mshep-rl")
    for name, (kind, default, description) in OUR_FLAGS.items():
        suffix = "" if default is None else " (default: %(default)s)"
        group.add_argument(f"--{name}", type=kind, default=default, help=description + suffix)
    return parser


def _refuse(message: str) -> NoReturn:
    raise ConfigError(message)


def read_flags(
    argv: Sequence[str],
    find_task: Callable[[str], Task] = load_task,
    find_shaping: Callable[[str], Shaping] = load_shaping,
) -> Plan:
    """The two functions let a recipe check its command before the files that it names are written."""
    parser = make_parser()
    flags = vars(parser.parse_args(argv))
    unset = object()
    given = vars(parser.parse_args(argv, argparse.Namespace(**dict.fromkeys(flags, unset))))
    explicit = frozenset(name for name, value in given.items() if value is not unset)
    ours = {name.removeprefix("mshep."): flags.pop(name) for name in OUR_FLAGS}
    if not explicit & OUR_FLAGS.keys():
        return Plan(flags, explicit)
    if not ours["env"]:
        raise ConfigError("--mshep.env is required: the task says what a step and a final answer are")
    for name in ("reward_gpus", "retry_seconds"):
        if not ours[name] >= 0:
            raise ConfigError(f"--mshep.{name} must be 0 or more")
    if ours["cpu_dtype"] not in get_args(CpuDtype):
        raise ConfigError(f"--mshep.cpu_dtype must be one of {', '.join(get_args(CpuDtype))}")

    resolved = resolve(find_shaping(ours["shaping"]), {name: flags[name] for name in explicit & flags.keys()})
    shaping, remote_url = resolved.shaping, flags["reward.remote_url"]
    flags |= resolved.to_flags()
    task, outcome_function = find_task(ours["env"]), None
    if remote_url and remote_url.endswith(".py"):
        refusals.check_reward_func(remote_url, shaping, task)
        outcome_function, remote_url = reward_func.name_in(remote_url), None
    elif remote_url and not is_url(remote_url):
        raise ConfigError(f"--reward.remote_url {remote_url} would be ignored: give a `mshep serve`, or a .py file")
    refusals.refuse_lost_rewards(flags, shaping, has_checker=bool(task.checker), has_reward_func=bool(outcome_function))
    models = {kind: ours[kind] for kind in shaping.reward_models if ours[kind]}
    if not remote_url and (missing := [kind for kind in shaping.reward_models if kind not in models]):
        raise ConfigError(f"the shaping config {ours['shaping']} needs --mshep.{missing[0]}")
    unused = [f"--mshep.{kind}" for kind in ("prm", "orm") if ours[kind] and kind not in models]
    warnings = [f"{flag} is not used: the shaping config gives it no weight." for flag in unused]

    flags |= {"train.agent_func_path": str(shipped("envs") / "agent.py"), "reward.remote_url": None}
    functions = {kind: _function(model, kind, task) for kind, model in models.items() if is_function(model)}
    rollout = RolloutSettings(task, retry_s=ours["retry_seconds"], functions=functions, reward_func=outcome_function)
    rewards = Rewards(resolved, rollout, models, remote_url, ours["reward_gpus"], ours["cpu_dtype"])
    return Plan(flags, explicit, rewards, [*warnings, *resolved.warnings, *refusals.surprises(flags, shaping)])


def _function(name: str, kind: Kind, task: Task) -> str:
    if name != ORACLE:
        return name
    if not task.oracle_judges_steps:
        raise ConfigError(f"--mshep.{kind} {ORACLE} needs a built-in task, with its `oracle` and the step rule line")
    return f"mshep_rl.lab.scorers:{task.oracle}"
