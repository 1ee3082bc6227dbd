"""Refuses, before any stage starts, what would otherwise stop a run hours in."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mshep_rl import config
from mshep_rl.cluster import users_cluster_exists
from mshep_rl.data import local_file
from mshep_rl.errors import ConfigError, Unreachable
from mshep_rl.models import context_length, load_config, load_tokenizer
from mshep_rl.pipeline import data_stage, given_labels, ppo_stage
from mshep_rl.pipeline.recipe import LAB_MODEL, Recipe
from mshep_rl.ppo import launcher
from mshep_rl.ppo.flags import Plan
from mshep_rl.ppo.placement import gpus_needed
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.encoding import Encoder

logger = logging.getLogger(__name__)


def check_files(recipe: Recipe) -> None:
    for key, source in {**recipe.sources, "given.labels": recipe.given.labels}.items():
        if source and (path := local_file(source)) and not path.is_file():
            raise ConfigError(f"{key}: no such file: {path}")


def check_stages(recipe: Recipe, names: set[str], dry_run: bool = False) -> None:
    """A dry run only warns of too few GPUs and of the hub, since it may be far from the machine that will train."""

    @contextmanager
    def from_the_hub() -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            if not dry_run:
                raise
            logger.warning("Not checked, and a real run would stop here: %s", error)

    ppo = ppo_stage.check(recipe) if "ppo" in names else None
    if shortage := _gpu_shortage(recipe, names, ppo):
        if not dry_run:
            raise ConfigError(shortage)
        logger.warning("A real run would stop here: %s", shortage)
    with from_the_hub():
        if names - {"data"}:
            _check_models(recipe, names)
    with from_the_hub():
        if names & {"verify", "verify_policy", "ppo"}:
            _check_given_judges(recipe)
    with from_the_hub():
        if "label" in names and recipe.given.labels:
            next(given_labels.read(recipe))
    with from_the_hub():
        if names & {"data", "sft"}:
            splits = data_stage.read_splits(recipe)
            if dry_run:
                data_stage.warn_of_overlap(splits)


def _gpu_shortage(recipe: Recipe, names: set[str], ppo: Plan | None) -> str | None:
    if not (present := launcher.gpu_count()):
        return None
    needed = {
        "ranks": recipe.ranks * bool(names & {"sft", "prm", "orm", "rft"}),
        "workers": recipe.workers * bool(names & {"sample", "label"} and not users_cluster_exists()),
        "PPO": sum(gpus_needed(ppo.flags, recipe.ppo.reward_gpus or 0).values()) if ppo else 0,
    }
    over = ", ".join(f"{count} for {what}" for what, count in needed.items() if count > present)
    return f"this machine has {present} GPUs, and the recipe needs {over}" if over else None


def _check_models(recipe: Recipe, names: set[str]) -> None:
    limits = {
        key: int(value)
        for key, value in config.flatten(recipe.model_dump()).items()
        if key.endswith(".max_new_tokens") and key.partition(".")[0] in names
    }
    if recipe.model == LAB_MODEL:
        from mshep_rl.lab.model import CONTEXT_LENGTH, context_for, most_operations, new_tokenizer

        tokenizer, context = new_tokenizer(), CONTEXT_LENGTH
        if max(limits.values(), default=0) >= context:  # Long problems raise it, but take seconds to read.
            context = context_for(most_operations(data_stage.read_splits(recipe)[recipe.split_for("sft")]))
    else:
        tokenizer, context = load_tokenizer(recipe.model), context_length(load_config(recipe.model))
    for key, value in limits.items():
        if value >= context:
            raise ConfigError(f"{key}={value} leaves no room for a prompt in the model's {context} tokens")
    recipe.task.render("", tokenizer)
    others = [*recipe.sample.models] * ("sample" in names)
    if "label" in names and recipe.label.completer and not (recipe.label.engine and recipe.label.engine.url):
        others.append(recipe.label.completer)
    for other in others:
        recipe.task.render("", load_tokenizer(other))
    for name in sorted(names & {"prm", "orm"}):
        own = load_tokenizer(recipe.reward_base) if recipe.reward_base else tokenizer
        recipe.task.render("", own)
        try:
            Encoder(getattr(recipe, name).encoding, own)
        except ConfigError as error:
            raise ConfigError(f"{name}.{error}") from None


def _check_given_judges(recipe: Recipe) -> None:
    for kind in recipe.judges:
        if name := getattr(recipe.given, kind):
            card = load_card(name)
            card.check(name, kind, recipe.task.step_rule)
            load_config(str(card.weights))
