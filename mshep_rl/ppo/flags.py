"""Reads the launcher's flags, and merges the shaping config into them. It contacts no server and loads no model."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, get_args

from mshep_rl import config
from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import CpuDtype
from mshep_rl.ppo import reward_func
from mshep_rl.ppo.checks import flags as refusals
from mshep_rl.ppo.openrlhf import upstream
from mshep_rl.ppo.rollout import MONTE_CARLO, RolloutSettings
from mshep_rl.runtime import credentials
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RETRY_S, is_url
from mshep_rl.scoring.loading import ORACLE, is_function
from mshep_rl.scoring.local_server import START_LIMIT_S
from mshep_rl.shaping import Resolved, Shaping, load_shaping, resolve
from mshep_rl.tasks import Task, load_task

_MODEL = "a folder or hub name, which is served for you; `mshep serve` URLs, with commas between; or module:function"
OUR_FLAGS: dict[str, tuple[type, Any, str]] = {
    "mshep.env": (str, None, "the task, which defines steps and final answers: a name in envs/, or a YAML file"),
    "mshep.shaping": (str, "default", "what each token is paid: a name in recipes/shaping/, or a YAML file"),
    "mshep.prm": (str, None, f"the process reward model: {_MODEL}; {MONTE_CARLO}; or {ORACLE}"),
    "mshep.completions": (int, 9, f"with --mshep.prm {MONTE_CARLO}: the completions of each prefix"),
    "mshep.orm": (str, None, f"the outcome reward model: {_MODEL}"),
    "mshep.reward_gpus": (
        int,
        1,
        "GPUs reserved for the models that are served for you; 0 uses the CPU, for small ones",
    ),
    "mshep.retry_seconds": (
        float,
        RETRY_S,
        f"how long a reward server may be away; {START_LIMIT_S} if it is served for you",
    ),
    "mshep.cpu_dtype": (str, "float32", "what models on a CPU compute in: float32, bfloat16, or auto for the quicker"),
}
DRY_RUN = "mshep.dry_run"
_OVERRIDE = "--mshep.shaping."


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
    served: dict[Kind, str] = field(default_factory=dict)
    """The digest of each scorer that a server has, once the servers are up."""

    @property
    def kinds(self) -> list[Kind]:
        return self.resolved.shaping.reward_models

    def describe(self) -> dict[str, Any]:
        task = self.rollout.task.model_dump(include={"step_rule", "answer_form", "checker"})
        if self.rollout.reward_func:
            task["reward_func"] = Path(self.rollout.reward_func).name  # The folder differs for each Ray job.
        settings = {"format_version": 1, "shaping": self.resolved.table(), "task": task, "models": self.models}
        if self.served:
            settings["served"] = self.served
        return dict(credentials.without_secrets(settings))

    def __repr__(self) -> str:
        """OpenRLHF prints its arguments, and a URL among these may hold a password."""
        return f"Rewards({self.describe()})"


@dataclass(frozen=True)
class Plan:
    flags: dict[str, Any]
    """OpenRLHF's flags under their dotted names, with its defaults filled in."""
    explicit: frozenset[str]
    rewards: Rewards | None = None
    """None when no flag of ours was given: the run is then stock OpenRLHF."""
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False
    is_checked: bool = True
    """False for a run of stock OpenRLHF, which is left to make its own checks."""


def make_parser() -> argparse.ArgumentParser:
    parser = upstream.stock_parser()
    parser.prog = "python -m mshep_rl.train_ppo_ray"
    parser.epilog = f"{_OVERRIDE}KEY VALUE sets one value of the shaping config, as in {_OVERRIDE}step.weight 0.5."
    parser.error = _refuse  # type: ignore[method-assign]  # One message, in place of two screens of usage.
    group = parser.add_argument_group("mshep-rl")
    for name, (kind, default, description) in OUR_FLAGS.items():
        suffix = "" if default is None else " (default: %(default)s)"
        group.add_argument(f"--{name}", type=kind, default=default, help=description + suffix)
    group.add_argument(
        f"--{DRY_RUN}", action="store_true", help="make every check, estimate the run, and start nothing"
    )
    return parser


def _refuse(message: str) -> NoReturn:
    raise ConfigError(message)


def read_flags(
    argv: Sequence[str],
    find_task: Callable[[str], Task] = load_task,
    find_shaping: Callable[[str], Shaping] = load_shaping,
) -> Plan:
    """The two functions let a recipe check its command before the files that it names are written."""
    found = Refusals()
    plan = gather_flags(argv, found, find_task, find_shaping)
    found.raise_all()
    return plan


def gather_flags(
    argv: Sequence[str],
    found: Refusals,
    find_task: Callable[[str], Task] = load_task,
    find_shaping: Callable[[str], Shaping] = load_shaping,
) -> Plan:
    """Adds what it refuses to `found`, and returns as much of the plan as can be made, so that more can be checked."""
    argv, overrides = _take_overrides(argv)
    parser = make_parser()
    parsed, unknown = parser.parse_known_args(argv)
    flags, unset = vars(parsed), object()
    given = vars(parser.parse_known_args(argv, argparse.Namespace(**dict.fromkeys(flags, unset)))[0])
    explicit = frozenset(name for name, value in given.items() if value is not unset)
    if unknown:
        guess = config.suggest(unknown[0].partition("=")[0], (f"--{name}" for name in flags))
        found.add(f"unrecognized arguments: {' '.join(unknown)}{guess}")
    dry_run = found.dry_run = flags.pop(DRY_RUN)
    ours = {name.removeprefix("mshep."): flags.pop(name) for name in OUR_FLAGS}
    if not (explicit & OUR_FLAGS.keys() or overrides):
        found.add(*(refusals.bad_values(flags) + refusals.crashes(flags) if dry_run else []))
        return Plan(flags, explicit, dry_run=dry_run, is_checked=dry_run)

    for name in ("reward_gpus", "retry_seconds"):
        if not ours[name] >= 0:
            found.add(f"--mshep.{name} must be 0 or more")
    if not 0 < ours["completions"] <= config.MOST_SAMPLES:
        found.add(f"--mshep.completions must be from 1 to {config.MOST_SAMPLES:,}")
    if "logger.wandb.run_name" not in explicit:  # TensorBoard's folder takes this name too.
        name = flags["logger.wandb.run_name"].removeprefix("ppo_")
        flags["logger.wandb.run_name"] = f"{Path(ours['shaping']).stem}-seed{flags['train.seed']}-{name}"
    if "mshep.retry_seconds" not in explicit and any(map(is_served_by_us, (ours["prm"], ours["orm"]))):
        ours["retry_seconds"] = START_LIMIT_S
    if ours["cpu_dtype"] not in get_args(CpuDtype):
        found.add(f"--mshep.cpu_dtype must be one of {', '.join(get_args(CpuDtype))}")
    task, resolved = Task(), None
    with found.gathering():
        if not ours["env"]:
            raise ConfigError("--mshep.env is required: the task says what a step and a final answer are")
        task = find_task(ours["env"])
    with found.gathering():
        resolved = resolve(
            find_shaping(ours["shaping"]), {name: flags[name] for name in explicit & flags.keys()}, overrides
        )
        flags |= resolved.to_flags()
    found.add(*refusals.bad_values(flags), *refusals.crashes(flags))
    rewards = _rewards(ours, flags, task, resolved, found) if resolved else None
    flags |= {"train.agent_func_path": str(shipped("envs") / "agent.py"), "reward.remote_url": None}
    if rewards is None:
        return Plan(flags, explicit, dry_run=dry_run)
    unused = [f"--mshep.{kind}" for kind in ("prm", "orm") if ours[kind] and kind not in rewards.models]
    warnings = [f"{flag} is not used: the shaping config gives it no weight." for flag in unused]
    warnings += [*rewards.resolved.warnings, *refusals.surprises(flags, rewards.resolved.shaping)]
    return Plan(flags, explicit, rewards, warnings, dry_run)


def is_served_by_us(model: str | None) -> bool:
    return bool(model) and not (is_url(model) or is_function(model) or is_monte_carlo(model))


def is_monte_carlo(model: str | None) -> bool:
    """A folder of that name comes first."""
    return model == MONTE_CARLO and not Path(model).exists()


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Returns the arguments without any `--mshep.shaping.KEY VALUE`, and those values by their keys."""
    rest, overrides, arguments = [], {}, iter(argv)
    for argument in arguments:
        if not argument.startswith(_OVERRIDE):
            rest.append(argument)
            continue
        if "=" not in argument:
            value = next(arguments, "--")
            if value.startswith("--"):
                raise ConfigError(f"{argument} needs a value")
            argument += f"={value}"
        key, parsed = config.parse_setting(argument.removeprefix(_OVERRIDE))
        overrides[key] = parsed
    return rest, overrides


def _rewards(ours: dict[str, Any], flags: dict[str, Any], task: Task, resolved: Resolved, found: Refusals) -> Rewards:
    shaping, remote_url = resolved.shaping, flags["reward.remote_url"]
    has_reward_func, outcome_function = bool(remote_url) and remote_url.endswith(".py"), None
    if has_reward_func:
        with found.gathering():
            refusals.check_reward_func(remote_url, shaping, task)
            outcome_function = reward_func.name_in(remote_url)
    elif remote_url and not is_url(remote_url):
        found.add(f"--reward.remote_url {remote_url} would be ignored: give a `mshep serve`, or a .py file")
    remote_url = remote_url if is_url(remote_url) and not has_reward_func else None
    found.add(*refusals.lost_rewards(flags, shaping, bool(task.checker), has_reward_func))
    models, functions = {kind: ours[kind] for kind in shaping.reward_models if ours[kind]}, {}
    for kind in shaping.reward_models:
        if kind not in models and not remote_url:
            found.add(f"the shaping config {ours['shaping']} needs --mshep.{kind}")
        elif is_function(models.get(kind)):
            with found.gathering():
                functions[kind] = _function(models[kind], kind, task)
    completions = ours["completions"] if is_monte_carlo(models.get("prm")) else 0
    if completions:
        with found.gathering(f"--mshep.prm {MONTE_CARLO}: "):
            shaping.check_scores("advantages")
    takes_any_scores = not (shaping.step.scores or shaping.step.transforms)
    if "prm" in models and not completions and shaping.advantage.gamma == 0 and takes_any_scores:
        as_advantages = (
            "With gamma 0 and no transform, each step's score is its advantage. That suits Monte-Carlo values "
            f"(--mshep.prm {MONTE_CARLO}, or ppo.completions in a recipe), and not a PRM's probabilities."
        )
        resolved = replace(resolved, warnings=[*resolved.warnings, as_advantages])
    rollout = RolloutSettings(task, {}, ours["retry_seconds"], functions, outcome_function, completions)
    return Rewards(resolved, rollout, models, remote_url, ours["reward_gpus"], ours["cpu_dtype"])


def _function(name: str, kind: Kind, task: Task) -> str:
    if name == ORACLE and not task.oracle_judges_steps:
        raise ConfigError(f"--mshep.{kind} {ORACLE} needs a built-in task, with its `oracle` and the step rule line")
    return name
