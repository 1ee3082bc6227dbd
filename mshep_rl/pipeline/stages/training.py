"""What the stages that train a model have in common."""

import math
from typing import ClassVar

from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Source, Stage
from mshep_rl.training import Training

_USUAL_TOKENS = 1024
"""What an estimate takes the longest example to have, where no `max_length` is set."""


class TrainingStage(Stage):
    ranks: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("ranks",)
    has_all_logits: ClassVar[bool] = True
    """Whether its loss takes the logits of the whole vocabulary."""

    @property
    def base(self) -> Source:
        """The model that it starts from."""
        raise NotImplementedError

    @property
    def training(self) -> Training:
        raise NotImplementedError

    @property
    def torchrun_ranks(self) -> int | None:
        return self.ranks if self.ranks > 1 or self.training.zero_stage else None

    def gpus(self) -> dict[str, int]:
        return {"ranks": self.ranks}

    def footprint(self, preview: Preview) -> Footprint:
        size, settings = preview.model_size(self.base), self.training
        tokens = settings.passes(self.ranks)[0] * min(settings.max_length or _USUAL_TOKENS, size.context)
        activations = size.activations(tokens, settings.gradient_checkpointing, self.has_all_logits)
        weights = size.parameters * (2 if preview.gpu and settings.zero_stage else 4)
        state = weights if settings.lora_rank else size.training_state(settings.zero_stage, self.ranks)
        # The last checkpoint is removed only once the next is whole.
        saves = min(2, (preview.sizes[self.name].get("updates", math.inf) - 1) // settings.checkpoint_steps)
        checkpoints = 0 if settings.lora_rank else saves * 14 * size.parameters
        if not preview.gpu:
            return Footprint(0, self.ranks * (state + 2 * activations + PROCESS), weights, checkpoints)
        copies = 1 if settings.zero_stage == 3 else self.ranks
        host = max(copies * weights, checkpoints / 2) + self.ranks * PROCESS
        return Footprint(state + activations + CUDA_CONTEXT, host, weights, checkpoints)

    def updates(self, examples: int | None) -> dict[str, int]:
        """Returns the optimizer steps for so many examples, as a part of a stage's size, if they can be known."""
        if self.training.steps:
            return {"updates": self.training.steps}
        if examples is None:
            return {}
        return {"updates": math.ceil((self.training.epochs or 1) * math.ceil(examples / self.training.batch_size))}
