"""Refuses, before any stage starts, what would otherwise stop a run hours in."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mshep_rl.data import local_file
from mshep_rl.errors import Unreachable
from mshep_rl.models.footprint import MOST_ON_A_CPU, Footprint
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Stage
from mshep_rl.runtime import credentials, machine


def check_stages(stages: Sequence[Stage], preview: Preview, root: Path) -> None:
    """Adds what the stages refuse to `preview.refusals`. `root` is the run folder."""
    found, needed = preview.refusals, dict[str, int]()
    for stage in stages:
        _check_places(stage, stages, preview, root)
        for key in credentials.left_out(stage.model_dump(by_alias=True)):
            own = f"stages.{stage.name}.{key}" if stage.type else key
            found.add_for_this_machine(f"a saved recipe holds no secret, so give {own} again, as KEY=VALUE")
        with found.gathering():
            stage.check(preview)
        with found.gathering():
            for what, count in stage.gpus().items():
                needed[what] = max(count, needed.get(what, 0))
    present = machine.gpu_count() if needed else 0
    if present and (over := [f"{count} for {what}" for what, count in needed.items() if count > present]):
        found.add_for_this_machine(f"this machine has {present} GPUs, and the recipe needs {', '.join(over)}")
    preview.gpu = present > 0 or (preview.dry_run and max(needed.values(), default=0) > MOST_ON_A_CPU)


def _check_places(stage: Stage, to_run: Sequence[Stage], preview: Preview, root: Path) -> None:
    """Refuses a run that would write into one of the user's inputs, or move it away."""
    for names in stage.user_files.values():
        for path in filter(None, map(local_file, names)):
            if path.is_dir() and root.is_relative_to(path.resolve()):
                preview.refusals.add(f"--out {root} is inside the input {path}: name another folder")
            for later in to_run if path.exists() else ():
                if path.resolve().is_relative_to(root / later.name):
                    preview.refusals.add(f"the stage {later.name} would replace the input {path}: name another --out")


def measure_stages(stages: Sequence[Stage], preview: Preview) -> dict[str, Footprint]:
    """Puts each stage's size in the preview, and returns its footprint. What the hub did not give is left out."""
    footprints = {}
    for stage in stages:
        preview.sizes[stage.name] = {}
        with suppress(Unreachable):
            preview.sizes[stage.name] = stage.size(preview)
        with suppress(Unreachable):
            footprints[stage.name] = stage.footprint(preview)
    return footprints
