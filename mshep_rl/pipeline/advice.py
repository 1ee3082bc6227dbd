"""Finds the changes to a recipe that make a stage fit a GPU, by estimating its memory again after each one."""

from contextlib import suppress
from typing import NamedTuple

from mshep_rl.config import RawConfig, flatten
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.stage import Preview, Stage
from mshep_rl.pipeline.stages.generating import VLLM_SHARE
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.pipeline.stages.training import TrainingStage


class Advice(NamedTuple):
    """The recipe keys with which a stage fits, or else those with which it takes the least memory."""

    keys: RawConfig
    gpu: float
    """The bytes that it then takes on each GPU."""
    fits: bool


def advise(recipe: Recipe, name: str, preview: Preview) -> Advice:
    """Returns the advice for the stage `name` on a GPU of `preview.gpu_memory` bytes."""

    def stage_with(keys: RawConfig) -> Stage:
        changed = load_recipe(recipe.as_saved(), list(keys.items()))
        return next(stage for stage in plan(changed) if stage.name == name)

    def judged(keys: RawConfig) -> Advice:
        gpu = 0.0
        with suppress(ConfigError):
            gpu = stage_with(keys).footprint(preview).gpu
        gpu = gpu or float("inf")  # Settings that are refused have no estimate.
        return Advice(keys, gpu, fits=gpu <= preview.gpu_memory)

    best = judged({})
    while not best.fits:
        tried = (judged(best.keys | change) for change in _changes(stage_with(best.keys), recipe))
        better = next((advice for advice in tried if advice.gpu < best.gpu), None)
        if better is None:
            return best
        best = better
    for key in list(best.keys):  # A later change may have made an earlier one needless.
        without = judged({other: value for other, value in best.keys.items() if other != key})
        if without.fits:
            best = without
    return best


def _changes(stage: Stage, recipe: Recipe) -> list[RawConfig]:
    """Returns changes to the recipe's keys that may each lower the stage's memory, the most harmless first."""
    changes: list[RawConfig]
    if isinstance(stage, PpoStage):
        shared = flatten(stage.ppo.flags)
        return [{f"ppo.{'flags' if flag in shared else 'gpu_flags'}.{flag}": value} for flag, value in _flags(stage)]
    if isinstance(stage, TrainingStage):
        section = stage.section
        micro_batch, _ = stage.training.passes(stage.ranks)
        changes = [{"gradient_checkpointing": True}, {"micro_batch_size": _next_divisor(micro_batch)}]
        changes += [{"zero_stage": 3}, {"lora_rank": 16, "zero_stage": 2}]
    else:
        section = "engine"
        for key in ("sample", "label"):  # These may have an engine of their own.
            if hasattr(stage, key) and getattr(recipe, key).engine:
                section = f"{key}.engine"
        changes = [{"vllm.gpu_memory_utilization": VLLM_SHARE}, {"backend": "transformers"}]
    return [{f"{section}.{key}": value for key, value in change.items()} for change in changes]


def _flags(stage: PpoStage) -> list[tuple[str, object]]:
    """Returns OpenRLHF's flags that may each make PPO fit. vLLM's share can be too small as well as too large."""
    flags = stage.flags_here(for_gpus=True)
    share = flags["vllm.gpu_memory_utilization"]
    return [
        ("vllm.enable_sleep", True),
        ("ds.enable_sleep", True),
        ("actor.gradient_checkpointing_enable", True),
        ("train.micro_batch_size", _next_divisor(flags["train.micro_batch_size"])),
        ("rollout.micro_batch_size", _next_divisor(flags["rollout.micro_batch_size"])),
        ("train.dynamic_batch_enable", False),
        ("vllm.gpu_memory_utilization", round(share - 0.05, 2)),
        ("vllm.gpu_memory_utilization", round(share + 0.05, 2)),
        ("ds.zero_stage", 3),
    ]


def _next_divisor(count: int) -> int:
    """Returns the largest divisor below `count`, or 1. A batch that `count` divides is divided by that too."""
    return max((divisor for divisor in range(1, count) if count % divisor == 0), default=1)
