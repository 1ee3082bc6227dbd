"""Refuses, before any stage starts, what would otherwise stop a run hours in."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from mshep_rl.data import local_file
from mshep_rl.errors import ConfigError, Unreachable
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.stage import Stage
from mshep_rl.ppo import launcher

logger = logging.getLogger(__name__)


def check_files(recipe: Recipe) -> None:
    for key, source in {**recipe.sources, "given.labels": recipe.given.labels}.items():
        if source and (path := local_file(source)) and not path.is_file():
            raise ConfigError(f"{key}: no such file: {path}")


def check_stages(stages: Sequence[Stage], preview: Preview) -> None:
    """A dry run only warns of too few GPUs and of the hub, since it may be far from the machine that will train."""
    needed = {what: count for stage in stages for what, count in stage.gpus().items()}
    present = launcher.gpu_count() if needed else 0
    if present and (over := [f"{count} for {what}" for what, count in needed.items() if count > present]):
        shortage = f"this machine has {present} GPUs, and the recipe needs {', '.join(over)}"
        if not preview.dry_run:
            raise ConfigError(shortage)
        logger.warning("A real run would stop here: %s", shortage)
    unreachable = set()
    for stage in stages:
        try:
            stage.check(preview)
        except Unreachable as error:
            if not preview.dry_run:
                raise
            unreachable.add(str(error))
    for cause in sorted(unreachable):
        logger.warning("Not checked, and a real run would stop here: %s", cause)


def measure_stages(stages: Sequence[Stage], preview: Preview) -> dict[str, dict[str, int]]:
    """Returns each stage's size. One that depends on data which the hub did not give is empty."""
    for stage in stages:
        preview.sizes[stage.name] = {}
        with suppress(Unreachable):
            preview.sizes[stage.name] = stage.size(preview)
    return preview.sizes
