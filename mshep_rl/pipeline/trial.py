"""Shrinks a recipe to a handful of rows, so that a fault in any stage shows within minutes.

What decides whether a stage fits and runs stays: models, ranks, workers, lengths, micro-batches and OpenRLHF's flags.
"""

import math
from contextlib import suppress
from pathlib import Path

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.stage import TRIAL_FOLDER
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.ppo import sizes

_NOTE = "This was a trial, on a handful of rows. It shows that every stage runs, and its results mean nothing."


def as_trial(recipe: Recipe) -> Recipe:
    """Returns the recipe with its counts of problems, samples and steps cut to the fewest that run every stage."""
    data = recipe.data
    problems = max(8, 2 * recipe.workers)
    keys: RawConfig = {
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
        rows_in_a_pass, _ = training.passes(recipe.ranks)
        one_pass = rows_in_a_pass * recipe.ranks
        short = {"steps": 2, "epochs": None, "warmup_steps": 0, "checkpoint_steps": 1, "batch_size": one_pass}
        keys |= {f"{name}.{key}": value for key, value in short.items()}
    if recipe.method != "sft":
        with suppress(ConfigError):  # The run's own checks will list that with all else that they refuse.
            keys |= _short_ppo(recipe)
    return load_recipe(recipe.as_saved(), list(keys.items()))


def trial_folder(recipe_name: str, out: Path | None) -> Path:
    """Returns the folder of a trial: inside the run's own, or else under `runs/` by the recipe's name."""
    run_folder = out or Path("runs") / Path(recipe_name).name.removesuffix(".yaml")
    return run_folder / TRIAL_FOLDER


def _short_ppo(recipe: Recipe) -> RawConfig:
    """Returns the keys for two small iterations, of which the second runs with Adam's state in place."""
    keys: RawConfig = {"ppo.iterations": min(recipe.ppo.iterations, 2)}
    for section, flags in (("flags", recipe.ppo.flags), ("gpu_flags", recipe.ppo.gpu_flags)):
        if config.flatten(flags).get("algo.dynamic_filtering_enable"):  # It would drop every group of an untuned model.
            keys[f"ppo.{section}.algo.dynamic_filtering_enable"] = False
    keys["ppo.flags.rollout.batch_size"] = _smallest_batch(recipe)
    return keys


def _smallest_batch(recipe: Recipe) -> int:
    """Returns the fewest prompts in an iteration that fill an update, and that OpenRLHF can share out."""
    allowed = budget(recipe.ppo)
    if recipe.method == "rft":
        return min(allowed.batch_size, 8)
    flags = next(stage for stage in plan(recipe) if isinstance(stage, PpoStage)).flags_here()
    fewest = math.ceil(flags["train.batch_size"] / allowed.samples)
    for size in range(fewest, allowed.batch_size):
        if sizes.is_valid_batch_size(size, flags):
            return size
    return allowed.batch_size


def _at_most(count: int | None, limit: int) -> int:
    return min(count or limit, limit)
