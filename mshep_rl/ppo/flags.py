"""Reads the launcher's flags, merges the shaping config into them, and refuses what would lose a reward."""

import argparse
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError
from mshep_rl.ppo import upstream
from mshep_rl.ppo.rollout import RolloutSettings
from mshep_rl.shaping import Shaping, load_shaping
from mshep_rl.tasks import Task, load_task

logger = logging.getLogger(__name__)

OUR_FLAGS = {
    "mshep.env": "the task, which defines steps and final answers: a name in envs/, or a YAML file",
    "mshep.shaping": "what each token is paid: a name in recipes/shaping/, or a YAML file",
    "mshep.prm": "the URL of `mshep serve` with a process reward model",
    "mshep.orm": "the URL of `mshep serve` with an outcome reward model",
}
_REPLACED_BY_OURS = ("train.agent_func_path", "reward.remote_url", "reward.model_name_or_path")
_REQUIRED = ("actor.model_name_or_path", "data.prompt_dataset", "data.label_key", "vllm.num_engines")
_POSITIVE = (
    *("rollout.batch_size", "rollout.micro_batch_size", "rollout.n_samples_per_prompt", "rollout.max_new_tokens"),
    *("rollout.temperature", "rollout.top_p", "train.batch_size", "train.micro_batch_size", "train.max_epochs"),
    *("actor.adam.lr", "critic.adam.lr"),
)


@dataclass(frozen=True)
class Plan:
    flags: dict[str, Any]
    """OpenRLHF's flags under their dotted names, with its defaults filled in."""
    explicit: frozenset[str]
    rollout: RolloutSettings | None = None
    shaping: Shaping | None = None
    """Both are None when no flag of ours was given: the run is then stock OpenRLHF."""


def make_parser() -> argparse.ArgumentParser:
    parser = upstream.stock_parser()
    parser.prog = "python -m mshep_rl.train_ppo_ray"
    parser.error = _refuse  # type: ignore[method-assign]  # One message, in place of two screens of usage.
    group = parser.add_argument_group("mshep-rl")
    for name, description in OUR_FLAGS.items():
        group.add_argument(f"--{name}", help=description)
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
    env, shaping_name, prm, orm = (flags.pop(name) for name in OUR_FLAGS)
    if not explicit & OUR_FLAGS.keys():
        return Plan(flags, explicit)
    if not (env and shaping_name):
        raise ConfigError("step rewards need both --mshep.env and --mshep.shaping")
    shaping = find_shaping(shaping_name)
    for needed, url, flag in ((shaping.needs_prm, prm, "--mshep.prm"), (shaping.needs_orm, orm, "--mshep.orm")):
        if needed and not url:
            raise ConfigError(f"the shaping config {shaping_name} needs {flag}")
        if url and not needed:
            logger.warning("%s is not used: the shaping config gives it no weight.", flag)
    flags |= merge_shaping(flags, explicit, shaping)
    refuse_lost_rewards(flags, shaping)
    flags["train.agent_func_path"] = str(shipped("envs") / "agent.py")
    rollout = RolloutSettings(
        task=find_task(env), prm=prm if shaping.needs_prm else None, orm=orm if shaping.needs_orm else None
    )
    return Plan(flags, explicit, rollout, shaping)


def merge_shaping(flags: dict[str, Any], explicit: frozenset[str], shaping: Shaping) -> dict[str, Any]:
    """The values that both the config and a flag can set. Either beats the default; two that differ conflict."""
    merged = {}
    for key, configured, flag, default in (
        ("kl.coef", shaping.kl.coef, "algo.kl.init_coef", 0.04),
        ("kl.estimator", shaping.kl.estimator, "algo.kl.estimator", "k1"),
        ("advantage.estimator", shaping.advantage.estimator, "algo.advantage.estimator", "gae"),
        ("advantage.gamma", shaping.advantage.gamma, "algo.advantage.gamma", 1.0),
        ("advantage.lambda", shaping.advantage.lambda_, "algo.advantage.lambd", 1.0),
    ):
        if flag in explicit and configured not in (None, flags[flag]):
            raise ConfigError(f"the shaping config sets {key} to {configured}, but --{flag} is {flags[flag]}")
        merged[flag] = flags[flag] if flag in explicit else default if configured is None else configured
    return merged


def refuse_lost_rewards(flags: dict[str, Any], shaping: Shaping) -> None:
    for name in _REQUIRED:
        if not flags[name]:
            raise ConfigError(f"--{name} is required")
    for name in _POSITIVE:
        if flags[name] is not None and not flags[name] > 0:
            raise ConfigError(f"--{name} must be more than 0")
    for name in _REPLACED_BY_OURS:
        if flags[name]:
            raise ConfigError(f"--{name} would be ignored: rewards come from --mshep.shaping, --mshep.prm, --mshep.orm")
    rollouts = flags["rollout.batch_size"] * flags["rollout.n_samples_per_prompt"]
    estimator, stop_penalty = flags["algo.advantage.estimator"], flags["reward.stop_properly_penalty_coef"]
    steps = shaping.needs_prm
    refusals = {
        "the shaping config pays nothing: give it a `step` block or a terminal weight": shaping.pays_nothing,
        "--train.async_enable is not supported with --mshep flags": flags["train.async_enable"],
        "--algo.kl.use_loss is not supported with --mshep flags: KL goes in the reward": flags["algo.kl.use_loss"],
        f"--train.batch_size is more than the {rollouts} rollouts of an iteration, so no update would be made": (
            flags["train.batch_size"] > rollouts
        ),
        "--train.batch_size must be a multiple of --train.micro_batch_size": (
            flags["train.batch_size"] % flags["train.micro_batch_size"] and not flags["train.dynamic_batch_enable"]
        ),
        f"the baseline of --algo.advantage.estimator {estimator} would ignore step rewards: use gae or reinforce": (
            steps and estimator not in ("gae", "reinforce")
        ),
        "--actor.policy_loss_type gspo would average the steps' credit away": (
            steps and flags["actor.policy_loss_type"] == "gspo"
        ),
        "--reward.stop_properly_penalty_coef would scale only the terminal reward: use terminal.no_answer": (
            steps and stop_penalty is not None and stop_penalty >= 0
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise ConfigError(reason)
