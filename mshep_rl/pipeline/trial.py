"""Shrinks a recipe to a handful of rows, so that a fault in any stage shows within minutes.

What decides whether a stage fits and runs stays: models, ranks, workers, lengths, micro-batches and OpenRLHF's flags.
"""

import math
from contextlib import suppress
from typing import Any

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.ppo import batches

_NOTE = "This was a trial, on a handful of rows. It shows that every stage runs, and its figures mean nothing."


def as_trial(recipe: Recipe) -> Recipe:
    data, problems = recipe.data, max(8, 2 * recipe.workers)
    keys: dict[str, Any] = {
        "trial": True,
        "note": _NOTE,
        "ignore_audit": True,  # Two steps of training give no PRM that could be trusted.
        "rounds": min(recipe.rounds, 2),
        "data.train_problems": _at_most(data.train_problems, 8 * problems),
        "data.validation_problems": _at_most(data.validation_problems, problems // 2),
        "data.test_problems": _at_most(data.test_problems, problems // 2),
        "sample.problems": _at_most(recipe.sample.problems, problems),
        "sample.n": min(recipe.sample.n, 4),
        "label.n": min(recipe.label.n, 2),
        "label.drop_unsolved": False,  # A model that has hardly been tuned may solve nothing.
        "verify.n": min(recipe.verify.n, 4),
    }
    if recipe.label.strategy == "adaptive":
        keys["label.adaptive.skip_unsolved"] = False
    for name, training in recipe.trainings.items():
        one_pass = training.passes(recipe.ranks)[0] * recipe.ranks
        short = {"steps": 2, "epochs": None, "warmup_steps": 0, "checkpoint_steps": 1, "batch_size": one_pass}
        keys |= {f"{name}.{key}": value for key, value in short.items()}
    if recipe.method != "sft":
        with suppress(ConfigError):  # The run's own checks will list that with all else that they refuse.
            keys |= _short_ppo(recipe)
    return load_recipe(recipe.as_saved(), list(keys.items()))


def _short_ppo(recipe: Recipe) -> dict[str, Any]:
    """Asks for two of the smallest iterations that make an update. The second runs with Adam's state in place."""
    keys: dict[str, Any] = {"ppo.iterations": min(recipe.ppo.iterations, 2)}
    flags = config.flatten(recipe.ppo.flags)
    gpu_flags = config.flatten(recipe.ppo.gpu_flags)
    for group, own in (("flags", flags), ("gpu_flags", gpu_flags)):
        if own.get("algo.dynamic_filtering_enable"):  # It would drop every group of an untuned model.
            keys[f"ppo.{group}.algo.dynamic_filtering_enable"] = False
    if recipe.method == "rft":
        return keys | {"ppo.flags.rollout.batch_size": min(budget(recipe.ppo).batch_size, 8)}
    allowed = budget(recipe.ppo)
    here = next(stage for stage in plan(recipe) if isinstance(stage, PpoStage)).flags_here()
    least = math.ceil(here["train.batch_size"] / allowed.samples)
    sizes = (size for size in range(least, allowed.batch_size) if batches.is_good_size(size, here))
    return keys | {"ppo.flags.rollout.batch_size": next(sizes, allowed.batch_size)}


def _at_most(count: int | None, limit: int) -> int:
    return min(count or limit, limit)
