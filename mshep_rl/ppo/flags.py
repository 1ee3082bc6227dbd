"""Reads the launcher's flags into a plan, with the shaping config merged in. It uses no server and no model."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NoReturn, TypedDict, get_args

from mshep_rl import config
from mshep_rl.config import RawConfig, shipped, user_code
from mshep_rl.config.earlier_defaults import step_version_in
from mshep_rl.data.seeds import SEEDS
from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import CpuDtype
from mshep_rl.ppo import reward_func
from mshep_rl.ppo.checks import values
from mshep_rl.ppo.openrlhf.arguments import Flags, openrlhf_parser
from mshep_rl.ppo.rollout import MONTE_CARLO, RolloutSettings
from mshep_rl.runtime import credentials
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RETRY_S, is_url
from mshep_rl.scoring.loading import ORACLE, is_function
from mshep_rl.scoring.server.local import START_LIMIT_S
from mshep_rl.shaping import Resolved, Shaping, load_shaping, resolve
from mshep_rl.tasks import PLACEHOLDER, Task, load_task

DRY_RUN = "mshep.dry_run"
_OVERRIDE = "--mshep.shaping."
_USUAL_SEEDS = f"{SEEDS}0-9999"
_KINDS: tuple[Kind, ...] = ("prm", "orm")

Sharing = Literal["in turns", "always"]
"""When reward models are on the actor's GPUs. Taking turns, they wait in host memory while it trains."""
REWARDS_FILE = "rewards.json"


class SavedRewards(TypedDict, total=False):
    """The content of rewards.json. Checkpoints pickle it too, so it must hold only built-in types."""

    format_version: int
    shaping: RawConfig
    """The `value` and the `source` of each dotted key of the shaping config."""
    task: RawConfig
    """The task's rules for steps and answers."""
    models: dict[Kind, str]
    served: dict[Kind, str]
    """The digest of each served scorer. It is absent if none is served, and in an earlier release's files."""
    agent_digest: str
    """The digest of the agent file, if there is one."""


@dataclass(frozen=True)
class RewardSettings:
    """The shaping and the scorers of a run. OpenRLHF's processes find this in `args.mshep`."""

    resolved: Resolved
    rollout: RolloutSettings
    models: dict[Kind, str]
    """The reward models that the shaping config needs, as the user named them."""
    remote_url: str | None
    """The servers that OpenRLHF's own flag gave, each of which must be asked for its kind."""
    gpus: int
    """The GPUs that are reserved for the models that the launcher serves."""
    sharing: Sharing | None = None
    """How those models share the actor's GPUs, or None if they do not."""
    cpu_dtype: CpuDtype = "float32"
    served: dict[Kind, str] = field(default_factory=dict)
    """The digest of each served scorer, once the servers are up."""
    agent_digest: str | None = None
    """The digest of the agent file as it was at the launch."""

    @property
    def models_to_serve(self) -> dict[Kind, str]:
        """The reward models that the launcher must serve itself."""
        return {kind: model for kind, model in self.models.items() if is_served_by_us(model)}

    def describe(self) -> SavedRewards:
        """Returns what a run saves of these settings, without secrets."""
        keys = {
            "step_rule",
            "step_version",
            "answer_form",
            "checker",
            "think_tags",
            "gym",
            "gym_arguments",
            "turn_stop",
        }
        task = self.rollout.task.model_dump(mode="json", include=keys, exclude_none=True)
        if self.rollout.reward_func:
            task["reward_func"] = Path(self.rollout.reward_func).name  # The folder differs for each Ray job.
        if self.rollout.task.agent:
            task["agent"] = Path(self.rollout.task.agent).name
        saved = SavedRewards(format_version=1, shaping=self.resolved.table(), task=task, models=self.models)
        if self.served:
            saved["served"] = self.served
        if self.agent_digest:
            saved["agent_digest"] = self.agent_digest
        return credentials.without_secrets(saved)

    def __repr__(self) -> str:
        # OpenRLHF prints its arguments, and a URL among these may hold a password.
        return f"RewardSettings({self.describe()})"


@dataclass(frozen=True)
class LaunchPlan:
    """The launcher's command line, once it has been read."""

    flags: Flags
    """OpenRLHF's flags, with its defaults and the shaping config's values filled in."""
    explicit: frozenset[str]
    """The names of the flags that the user gave."""
    rewards: RewardSettings | None = None
    """None if no `--mshep` flag was given, which leaves the rewards to OpenRLHF."""
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False
    is_checked: bool = True
    """False for a real run with no `--mshep` flag, which OpenRLHF is left to check."""

    @property
    def reward_gpus(self) -> int:
        """The GPUs that the launcher's own reward servers take."""
        return self.rewards.gpus if self.rewards else 0


def is_served_by_us(model: str | None) -> bool:
    """Says whether a scorer is named by its folder or hub name, so that it needs a server."""
    return bool(model) and not (is_url(model) or is_function(model) or is_monte_carlo(model))


def is_monte_carlo(model: str | None) -> bool:
    """Says whether a scorer's name asks for Monte-Carlo values. A folder of that name comes first."""
    return model == MONTE_CARLO and not Path(model).exists()


def make_parser() -> argparse.ArgumentParser:
    """Returns OpenRLHF's parser, with our flags added."""
    parser = openrlhf_parser()
    parser.prog = "python -m mshep_rl.train_ppo_ray"
    parser.epilog = f"{_OVERRIDE}KEY VALUE sets one value of the shaping config, as in {_OVERRIDE}step.weight 0.5."
    parser.error = _raise_config_error  # type: ignore[method-assign]  # One message, in place of two screens of usage.
    group = parser.add_argument_group("mshep-rl")

    def add(name: str, kind: type, default: object, description: str) -> None:
        suffix = "" if default is None else " (default: %(default)s)"
        group.add_argument(f"--mshep.{name}", type=kind, default=default, help=description + suffix)

    model = "a folder or hub name, which is served for you; `mshep serve` URLs, with commas between; or module:function"
    add("env", str, None, "the task: a name in envs/, a YAML file, or a Gymnasium id. An agent file needs none")
    defaults = "(default: default; for an agent turns, or with a PRM turns-blame)"
    add("shaping", str, None, f"how scores become rewards: a name in recipes/shaping/, or a YAML file {defaults}")
    add("prm", str, None, f"the process reward model: {model}; {MONTE_CARLO}; or {ORACLE}")
    add("completions", int, 9, f"with --mshep.prm {MONTE_CARLO}: the completions of each prefix")
    add("orm", str, None, f"the outcome reward model: {model}")
    reserved = "GPUs reserved for the models that are served for you; 0 uses the CPU, for small ones"
    add("reward_gpus", int, None, f"{reserved} (default: 1, but under --train.colocate_all they share the actor's)")
    add("retry_seconds", float, RETRY_S, f"how long a reward server may be away; {START_LIMIT_S} if served for you")
    add("cpu_dtype", str, "float32", "what models on a CPU compute in: float32, bfloat16, or auto for the quicker")
    group.add_argument(
        f"--{DRY_RUN}", action="store_true", help="make every check, estimate the run, and start nothing"
    )
    return parser


def _raise_config_error(message: str) -> NoReturn:
    raise ConfigError(message)


def read_flags(
    argv: Sequence[str],
    find_task: Callable[[str], Task] = load_task,
    find_shaping: Callable[[str], Shaping] = load_shaping,
) -> LaunchPlan:
    """Returns the plan that the arguments describe, or raises one error for all that is wrong with them."""
    refusals = Refusals()
    plan = gather_flags(argv, refusals, find_task, find_shaping)
    refusals.raise_all()
    return plan


def gather_flags(
    argv: Sequence[str],
    refusals: Refusals,
    find_task: Callable[[str], Task] = load_task,
    find_shaping: Callable[[str], Shaping] = load_shaping,
) -> LaunchPlan:
    """Adds what is wrong to `refusals`, and returns as much of the plan as can be made, so that more can be checked.

    `find_task` and `find_shaping` let a recipe check its command before the files that it names are written.
    """
    argv, overrides = _take_overrides(argv)
    flags, explicit = _parse(argv, refusals)
    dry_run = flags.pop(DRY_RUN)
    refusals.dry_run = dry_run
    our_names = [name for name in flags if name.startswith("mshep.")]
    ours = argparse.Namespace(**{name.removeprefix("mshep."): flags.pop(name) for name in our_names})
    if explicit.isdisjoint(our_names) and not overrides:
        if dry_run:
            refusals.add(*values.bad_values(flags), *values.crashes(flags))
        return LaunchPlan(flags, explicit, dry_run=dry_run, is_checked=dry_run)

    _check_our_flags(ours, refusals)
    task = Task()
    with refusals.gathering():
        task = _as_begun(_task(ours.env, flags, find_task), flags)
    if task.gym and not flags["data.prompt_dataset"]:
        flags["data.prompt_dataset"] = _USUAL_SEEDS
    has_agent = bool(task.environment or flags["train.agent_func_path"])
    ours.shaping = ours.shaping or _default_shaping(has_agent, has_prm=bool(ours.prm or flags["reward.remote_url"]))
    if "logger.wandb.run_name" not in explicit:  # TensorBoard's folder takes this name too.
        started_at = flags["logger.wandb.run_name"].removeprefix("ppo_")
        flags["logger.wandb.run_name"] = f"{Path(ours.shaping).stem}-seed{flags['train.seed']}-{started_at}"
    if "mshep.retry_seconds" not in explicit and (is_served_by_us(ours.prm) or is_served_by_us(ours.orm)):
        ours.retry_seconds = START_LIMIT_S

    resolved = None
    with refusals.gathering():
        given = {name: flags[name] for name in explicit & flags.keys()}
        resolved = resolve(find_shaping(ours.shaping), given, overrides)
        flags |= resolved.to_flags()
    refusals.add(*values.bad_values(flags), *values.crashes(flags))
    rewards = _reward_settings(ours, flags, task, resolved, refusals) if resolved else None

    # From here on, every score comes from our agent, which runs the user's inside it.
    flags |= {"train.agent_func_path": str(shipped("envs") / "agent.py"), "reward.remote_url": None}
    warnings = []
    if rewards:
        unused = [kind for kind in _KINDS if getattr(ours, kind) and kind not in rewards.models]
        warnings += [f"--mshep.{kind} is not used: the shaping config gives it no weight." for kind in unused]
        warnings += [*rewards.resolved.warnings, *values.flag_warnings(flags, rewards.resolved.shaping)]
        warnings += values.agent_warnings(rewards.resolved.shaping, task)
    return LaunchPlan(flags, explicit, rewards=rewards, warnings=warnings, dry_run=dry_run)


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], RawConfig]:
    """Returns the arguments without any `--mshep.shaping.KEY VALUE`, and those values by their keys."""
    rest = []
    overrides: RawConfig = {}
    words = iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        if "=" not in word:
            value = next(words, "--")
            if value.startswith("--"):
                raise ConfigError(f"{word} needs a value")
            word += f"={value}"
        key, parsed = config.parse_setting(word.removeprefix(_OVERRIDE))
        overrides[key] = parsed
    return rest, overrides


def _parse(argv: Sequence[str], refusals: Refusals) -> tuple[Flags, frozenset[str]]:
    """Returns the value of every flag, and the names of those that were given."""
    parser = make_parser()
    parsed, unknown = parser.parse_known_args(argv)
    flags = vars(parsed)
    if unknown:
        guess = config.suggest(unknown[0].partition("=")[0], (f"--{name}" for name in flags))
        refusals.add(f"unrecognized arguments: {' '.join(unknown)}{guess}")
    # argparse fills in no default where the namespace has a value, so only the given flags replace this marker.
    unset = object()
    given, _ = parser.parse_known_args(argv, argparse.Namespace(**dict.fromkeys(flags, unset)))
    return flags, frozenset(name for name, value in vars(given).items() if value is not unset)


def _check_our_flags(ours: argparse.Namespace, refusals: Refusals) -> None:
    if ours.reward_gpus is not None and ours.reward_gpus < 0:
        refusals.add("--mshep.reward_gpus must be 0 or more")
    if not ours.retry_seconds >= 0:  # This refuses NaN too.
        refusals.add("--mshep.retry_seconds must be 0 or more")
    if not 0 < ours.completions <= config.MAX_SAMPLES:
        refusals.add(f"--mshep.completions must be from 1 to {config.MAX_SAMPLES:,}")
    if ours.cpu_dtype not in get_args(CpuDtype):
        refusals.add(f"--mshep.cpu_dtype must be one of {', '.join(get_args(CpuDtype))}")


def _task(name: str | None, flags: Flags, find_task: Callable[[str], Task]) -> Task:
    """Returns the task that `--mshep.env` and `--train.agent_func_path` describe together."""
    agent = flags["train.agent_func_path"]
    if not (name or agent):
        raise ConfigError("--mshep.env is required: the task says what a step and a final answer are")
    task = find_task(name) if name else Task()
    changes: RawConfig = {}
    if agent:
        if task.agent and task.agent != str(Path(agent).expanduser().resolve()):
            raise ConfigError(f"--train.agent_func_path is {agent}, but the task's agent is {task.agent}: keep one")
        changes["agent"] = agent
    # A Gymnasium environment gives the first observation, so OpenRLHF's templates reach it through the task.
    if task.gym and flags["data.apply_chat_template"]:
        changes["chat"] = True
    elif task.gym and flags["data.input_template"]:
        changes["prompt"] = flags["data.input_template"].format(PLACEHOLDER)
    if not changes:
        return task
    where = "--train.agent_func_path" if agent else "--data.input_template"
    return config.validate(Task, task.model_dump(exclude_unset=True) | changes, where)


def _default_shaping(has_agent: bool, has_prm: bool) -> str:
    """Returns the shaping config for a run that names none. It never leaves an environment's rewards unpaid."""
    if not has_agent:
        return "default"
    return "turns-blame" if has_prm else "turns"


def _as_begun(task: Task, flags: Flags) -> Task:
    """Returns the task with the version of the step rule that a resumed run was begun with."""
    file = Path(flags["ckpt.output_dir"]) / REWARDS_FILE
    if not (flags["ckpt.load_enable"] and file.is_file()):
        return task
    return task.for_saved_steps(step_version_in(config.read_yaml(file)))


def _reward_settings(
    ours: argparse.Namespace, flags: Flags, task: Task, resolved: Resolved, refusals: Refusals
) -> RewardSettings:
    """Works out where each score comes from, and refuses a reward that would have no source or be lost."""
    shaping = resolved.shaping

    # OpenRLHF's one flag names either a file with a `reward_func`, or servers.
    remote = flags["reward.remote_url"] or ""
    has_reward_func = remote.endswith(".py")
    reward_func_name, remote_url = None, None
    if has_reward_func:
        with refusals.gathering():
            values.check_reward_func(remote, shaping, task)
            reward_func_name = reward_func.name_in(remote)
    elif is_url(remote):
        remote_url = remote
    elif remote:
        refusals.add(f"--reward.remote_url {remote} would be ignored: give a `mshep serve`, or a .py file")
    refusals.add(*values.lost_rewards(flags, shaping, task, has_reward_func=has_reward_func))

    models = {kind: getattr(ours, kind) for kind in shaping.reward_models if getattr(ours, kind)}
    for kind in shaping.reward_models:
        if kind not in models and not remote_url:
            refusals.add(f"the shaping config {ours.shaping} needs --mshep.{kind}")
        elif models.get(kind) == ORACLE and not task.oracle_judges_steps:
            refusals.add(f"--mshep.{kind} {ORACLE} needs a built-in task, with its `oracle` and the step rule line")

    completions = ours.completions if is_monte_carlo(models.get("prm")) else 0
    if completions and task.environment:
        refusals.add(f"--mshep.prm {MONTE_CARLO} cannot play in an environment: train a PRM on `mshep label`'s labels")
    elif completions:
        with refusals.gathering(f"--mshep.prm {MONTE_CARLO}: "):
            shaping.check_scores("advantages")
    elif "prm" in models:
        resolved = replace(resolved, warnings=[*resolved.warnings, *values.prm_warnings(shaping)])

    rollout = RolloutSettings(
        task=task,
        retry_s=ours.retry_seconds,
        functions={kind: model for kind, model in models.items() if is_function(model)},
        reward_func=reward_func_name,
        completions=completions,
    )
    gpus, sharing = _reward_gpus(ours.reward_gpus, flags) if any(map(is_served_by_us, models.values())) else (0, None)
    agent_digest = user_code.digest(task.functions["agent"]) if task.agent else None
    return RewardSettings(
        resolved,
        rollout,
        models,
        remote_url,
        gpus=gpus,
        sharing=sharing,
        cpu_dtype=ours.cpu_dtype,
        agent_digest=agent_digest,
    )


def _reward_gpus(given: int | None, flags: Flags) -> tuple[int, Sharing | None]:
    """Returns the GPUs that are reserved for the launcher's reward servers, and how those share the actor's."""
    if given is not None:
        return given, None
    if not flags["train.colocate_all"]:
        return 1, None
    # Asynchronous rollouts need scores while the actor trains.
    return 0, "always" if flags["train.async_enable"] else "in turns"
