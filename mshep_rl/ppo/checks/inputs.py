"""Checks the launcher's policy, critic, reward models, prompts and output folders before Ray starts."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mshep_rl.agents.loading import check_environment
from mshep_rl.config import user_code
from mshep_rl.data import limits
from mshep_rl.data.seeds import SEEDS, seeds_in
from mshep_rl.data.sources import read_rows
from mshep_rl.errors import ConfigError, DataError, Refusals
from mshep_rl.models import (
    PROCESSOR_FILES,
    ModelConfig,
    check_weights,
    context_length,
    load_config,
    load_tokenizer,
    saved_file,
    sentencepiece_class,
)
from mshep_rl.ppo import sizes
from mshep_rl.ppo.checks.values import separate_critic
from mshep_rl.ppo.flags import LaunchPlan, RewardSettings, is_served_by_us
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import Stack, installed
from mshep_rl.scoring.card import Description, Kind, load_card, refuse_as_policy
from mshep_rl.scoring.client import base_url, is_url, served_card, served_content
from mshep_rl.scoring.loading import check_files, describe_scorer, score_kind
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_FILE_TYPES = (".json", ".jsonl", ".csv", ".parquet", ".arrow", ".py")
"""OpenRLHF takes a data set with any other ending for a folder, or for a name on the hub."""


def check_inputs(plan: LaunchPlan, stack: Stack, refusals: Refusals) -> None:
    """Checks the policy, the critic, the prompts and the output folders."""
    flags = plan.flags
    actor = flags["actor.model_name_or_path"]
    if actor and not flags["use_ms"]:  # That flag takes the models from ModelScope, where we do not look.
        with refusals.gathering("--actor.model_name_or_path: "):
            refuse_as_policy(actor)
            if not _needs_remote_code(actor):
                check_weights(actor)
                check_tokenizer(actor)
                check_policy(actor, flags, stack, load_config(actor))
                check_critic(flags)
    if plan.rewards and plan.rewards.rollout.task.environment:
        with refusals.gathering():
            check_agent(plan.rewards.rollout.task)
    for flag in ("data.prompt_dataset", "eval.dataset"):
        for path in _data_paths(flags[flag]):
            with refusals.gathering(f"--{flag}: "):
                _check_data(path, flags)
    models = [actor, flags["critic.model_name_or_path"]]
    if plan.rewards:
        models += plan.rewards.models.values()
    with refusals.gathering():
        _check_output(flags, "ckpt.output_dir", [Path(model).expanduser() for model in models if model])
    if flags["ckpt.save_steps"] > 0:
        with refusals.gathering():
            _check_output(flags, "ckpt.path", [])


def check_agent(task: Task) -> None:
    """Refuses an environment that cannot be loaded, or that has no turns. An executor is too costly to build."""
    if task.gym:
        check_environment(task)
        return
    modules.install(installed())  # The file may import vLLM.
    from openrlhf.utils.agent import MultiTurnAgentExecutor

    executor = user_code.find(f"{task.agent}:AgentExecutor")
    if not (isinstance(executor, type) and issubclass(executor, MultiTurnAgentExecutor)):
        raise ConfigError(
            f"the AgentExecutor of {task.agent} is no MultiTurnAgentExecutor, so it has no reward for each turn. "
            "Run it with no --mshep flag, or move its turns into an AgentInstanceBase"
        )


def _needs_remote_code(model: str) -> bool:
    """Says whether a model comes with code. OpenRLHF runs such code and we do not, so we cannot check the model."""
    files = (saved_file(model, name) for name in ("config.json", "tokenizer_config.json"))
    return any(file and b'"auto_map"' in file.read_bytes() for file in files)


def check_policy(model: str, flags: Flags, stack: Stack, model_config: ModelConfig) -> None:
    """Refuses a model that OpenRLHF or vLLM would fail to load with these flags."""
    max_len = flags["data.max_len"]
    if stack.vllm and max_len > context_length(model_config):
        raise ConfigError(
            f"vLLM refuses --data.max_len {max_len} for {model}: use {context_length(model_config)} or less"
        )
    if hasattr(model_config, "vision_config") and sizes.has_critic(flags):
        raise ConfigError(f"OpenRLHF has no critic for {model}, which also reads images: use the estimator reinforce")


def check_tokenizer(model: str) -> None:
    """Refuses a folder for which OpenRLHF would load no tokenizer, or one that writes other ids than ours."""
    from transformers import AutoTokenizer

    if hasattr(load_config(model), "vision_config") and not any(saved_file(model, name) for name in PROCESSOR_FILES):
        raise ConfigError(f"OpenRLHF needs the {PROCESSOR_FILES[0]} of {model}: copy it from the model's source")
    ours = load_tokenizer(model)
    text = "A step  ends.\n    So."
    if sentencepiece_class(model) and AutoTokenizer.from_pretrained(model).tokenize(text) != ours.tokenize(text):
        raise ConfigError(
            f"{model} has no tokenizer.json, and OpenRLHF would misread its tokenizer.model. Write one into a local "
            "copy, with mshep_rl.models.load_tokenizer(FOLDER).save_pretrained(FOLDER)"
        )


def check_critic(flags: Flags) -> None:
    """Refuses a critic with another vocabulary. OpenRLHF feeds it the policy's token ids, whatever its tokenizer."""
    critic = separate_critic(flags)
    if not critic:
        return
    policy_vocabulary = load_tokenizer(flags["actor.model_name_or_path"]).get_vocab()
    critic_vocabulary = load_tokenizer(critic).get_vocab()
    if not policy_vocabulary.items() <= critic_vocabulary.items():
        raise ConfigError(f"--critic.model_name_or_path {critic} would misread the policy's token ids: leave it out")


def count_prompts(flags: Flags) -> int | None:
    """Returns how many prompts an episode has, or None if only OpenRLHF can tell, as for a data set on the hub."""
    paths = _data_paths(flags["data.prompt_dataset"])
    most = flags["data.max_samples"]
    if str(flags["data.prompt_dataset"]).startswith(SEEDS):
        return min(most, len(seeds_in(flags["data.prompt_dataset"])))
    with suppress(DataError):
        if paths and not flags["data.prompt_probs"] and all(map(_holds_rows, paths)):
            return min(most, sum(1 for path in paths for _ in islice(read_rows(path), most)))
    return None


def _holds_rows(path: Path) -> bool:
    """Says whether we read the file as OpenRLHF does. A JSON file may be too large for us, or hold whole columns."""
    if path.suffix != ".json":
        return path.suffix in (".jsonl", ".csv", ".parquet")
    return path.is_file() and path.stat().st_size <= limits.JSON_SIZE and len(list(islice(read_rows(path), 2))) != 1


def _data_paths(names: str | None) -> list[Path]:
    """Returns the paths in a flag of the form `PATH[@DATA_DIR],...`."""
    return [Path(name.partition("@")[0].strip()) for name in names.split(",")] if names else []


def _check_data(path: Path, flags: Flags) -> None:
    if str(path).startswith(SEEDS):
        seeds_in(str(path))
    is_local = path.suffix in _FILE_TYPES or path.is_absolute() or len(path.parts) > 2
    if ":" in str(path) or "*" in str(path) or not is_local:  # A URL, a pattern, or a name on the hub.
        return
    if not path.exists():
        raise DataError(f"no such file: {path}")
    if not _holds_rows(path):
        return
    _, row = next(read_rows(path), (None, None))
    if row is None:
        raise DataError(f"{path} has no rows")
    if not isinstance(row, dict):
        raise DataError(f"the first row of {path} is not an object with columns: {row!s:.200}")
    missing = [flag for flag in ("data.input_key", "data.label_key") if flags[flag] and flags[flag] not in row]
    if missing:
        named = " and ".join(f"--{flag} is {flags[flag]}" for flag in missing)
        raise DataError(f"{named}, but the prompts' columns are {list(row)}")


def _check_output(flags: Flags, flag: str, models: list[Path]) -> None:
    """Refuses a folder that cannot be written in, or that is one of the input `models`."""
    folder = Path(flags[flag]).resolve()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise ConfigError(f"--{flag}: {existing} is a file. Name a new folder")
    if not os.access(existing, os.W_OK):
        raise ConfigError(f"--{flag}: {existing} cannot be written in. Name another folder")
    if any(model.resolve() == folder for model in models):
        raise ConfigError(f"--{flag} {folder} holds an input model, which would be overwritten. Name a new folder")


def check_reward_models(rewards: RewardSettings) -> RewardSettings:
    """Refuses a model that is out of reach, of the wrong kind or trained on other steps.

    Returns the settings with the URLs of the servers that are already up, and with absolute paths.
    """
    models = _with_remote_url(rewards)
    urls = {}
    cards: dict[Kind, Description] = {}
    refusals = Refusals()
    for kind, model in models.items():
        with refusals.gathering():
            if kind in rewards.rollout.functions:
                _check_card(describe_scorer(model, kind), model, kind, rewards)
            elif is_url(model):
                urls[kind] = tuple(map(base_url, model.split(",")))
                for url in urls[kind]:
                    cards[kind] = served_card(url)
                    _check_card(cards[kind], url, kind, rewards)
                if len({served_content(url) for url in urls[kind]}) > 1:
                    raise ConfigError(f"{model} serve different scorers, so they cannot be replicas of one")
            elif is_served_by_us(model):
                card = cards[kind] = load_card(model)
                _check_card(card, model, kind, rewards)
                check_files(card)
                path = Path(model).expanduser()
                if path.exists():
                    models[kind] = str(path.resolve())  # A worker may have another working folder.
    refusals.raise_all()
    scorer = cards.get("prm") or cards.get("orm")
    task = scorer.fitted(rewards.rollout.task) if scorer else rewards.rollout.task
    return replace(rewards, models=models, rollout=replace(rewards.rollout, task=task, urls=urls))


def _with_remote_url(rewards: RewardSettings) -> dict[Kind, str]:
    """Returns the reward models, with the servers of `--reward.remote_url` sorted in by their kind."""
    if not rewards.remote_url:
        return dict(rewards.models)
    needed = rewards.resolved.shaping.reward_models
    servers: dict[Kind, list[str]] = {}
    for url in rewards.remote_url.split(","):
        servers.setdefault(served_card(url).kind, []).append(url)
    for kind in servers:
        if kind in rewards.models:
            raise ConfigError(f"--mshep.{kind} and --reward.remote_url both give a {kind.upper()}: keep one")
    for kind in needed:
        if kind not in rewards.models and kind not in servers:
            raise ConfigError(f"the shaping config needs --mshep.{kind}: --reward.remote_url serves the other kind")
    for kind in servers.keys() - set(needed):
        logger.warning(
            "The %s at --reward.remote_url is not used: the shaping config gives it no weight.", kind.upper()
        )
    return rewards.models | {kind: ",".join(servers[kind]) for kind in needed if kind in servers}


def _check_card(card: Description, name: str, kind: Kind, rewards: RewardSettings) -> None:
    card.check(name, kind, rewards.rollout.task.step_rule)
    card.check_turns(bool(rewards.rollout.task.environment))
    if kind == "prm":
        try:
            rewards.resolved.shaping.check_scores(score_kind(name))
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
