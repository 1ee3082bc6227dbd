"""Gives the stages that run side by side different GPUs."""

import os

from mshep_rl.pipeline.stage import Stage
from mshep_rl.runtime import machine


class GpuPool:
    def __init__(self, jobs: int) -> None:
        """With one job at a time, or with no GPU, there is nothing to share out."""
        count = machine.gpu_count() if jobs > 1 else 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._all = visible.split(",")[:count] if visible else list(map(str, range(count)))
        self._held: dict[str, list[str]] = {}

    def has_room(self, stage: Stage) -> bool:
        return self._wanted(stage) <= len(self._free())

    def take(self, stage: Stage) -> dict[str, str]:
        """Returns the variables that show the stage's process only its own GPUs."""
        self._held[stage.name] = self._free()[: self._wanted(stage)]
        return {"CUDA_VISIBLE_DEVICES": ",".join(self._held[stage.name])} if self._all else {}

    def give_back(self, name: str) -> None:
        del self._held[name]

    def _wanted(self, stage: Stage) -> int:
        return min(max(stage.gpus().values(), default=len(self._all)), len(self._all)) if self._all else 0

    def _free(self) -> list[str]:
        return [gpu for gpu in self._all if not any(gpu in held for held in self._held.values())]
