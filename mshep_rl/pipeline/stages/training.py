"""What the stages that train a model have in common."""

import math
from typing import ClassVar

from mshep_rl.pipeline.stage import Stage
from mshep_rl.training import Training


class TrainingStage(Stage):
    ranks: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("ranks",)

    @property
    def training(self) -> Training:
        raise NotImplementedError

    @property
    def torchrun_ranks(self) -> int | None:
        return self.ranks if self.ranks > 1 or self.training.zero_stage else None

    def gpus(self) -> dict[str, int]:
        return {"ranks": self.ranks}

    def updates(self, examples: int | None) -> dict[str, int]:
        """Returns the optimizer steps for so many examples, as a part of a stage's size, if they can be known."""
        if self.training.steps:
            return {"updates": self.training.steps}
        if examples is None:
            return {}
        return {"updates": math.ceil((self.training.epochs or 1) * math.ceil(examples / self.training.batch_size))}
