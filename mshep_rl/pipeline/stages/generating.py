"""What the stages that generate have in common."""

from dataclasses import replace
from typing import ClassVar

from mshep_rl.generation import Engine
from mshep_rl.models.footprint import BYTES_A_TOKEN, Footprint
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Source, Stage
from mshep_rl.runtime.cluster import users_cluster_exists

PROMPT_TOKENS = 256
"""What an estimate takes a prompt to have."""
_ROWS_IN_VLLM = 64
"""vLLM fills whatever memory it is given. With less room than this many rows take, it is slow."""


class GeneratingStage(Stage):
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    def gpus(self) -> dict[str, int]:
        if self.engine.url or (self.workers > 1 and users_cluster_exists()):
            return {}
        return {"workers": self.workers * self.engine.gpus}

    def check_model(self, preview: Preview, model: Source, key: str, max_new_tokens: int) -> None:
        """`key` names the setting that holds `max_new_tokens`."""
        preview.check_policy(model)
        self.task.render("", preview.tokenizer(model))
        preview.check_room(model, key, max_new_tokens)

    def generation_footprint(
        self, preview: Preview, model: Source, batch_size: int, max_new_tokens: int, records: int
    ) -> Footprint:
        """Returns the footprint of generating, and of keeping so many `records`."""
        size = preview.model_size(model)
        length = min(PROMPT_TOKENS + max_new_tokens, size.context)
        disk = records * length * BYTES_A_TOKEN
        rows = min(batch_size, _ROWS_IN_VLLM) if preview.gpu and self.engine.backend != "transformers" else batch_size
        return replace(size.inference(rows * length, self.workers, preview.gpu), disk=disk)
