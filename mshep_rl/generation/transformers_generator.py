"""The generator that runs a transformers model in this process, on a CPU or a GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mshep_rl.generation.interface import PREFIX_CACHE_GIB, Advance, Completion, Request, Sampling
from mshep_rl.generation.prompts import Stops, fitting, request_ids
from mshep_rl.models import CpuDtype, context_length, load_model
from mshep_rl.models.decoding.plain import stop_ids
from mshep_rl.models.decoding.tree import decoder_for, uses_tree
from mshep_rl.runtime import time_limit
from mshep_rl.tasks import Task


class TransformersGenerator:
    """A `Generator` on our own decoders."""

    def __init__(
        self, model: str | Path, task: Task, cpu_dtype: CpuDtype | None = None, cache_gib: float = PREFIX_CACHE_GIB
    ) -> None:
        self._model, self._tokenizer = load_model(model, cpu_dtype=cpu_dtype)
        self.task = task.for_tokenizer(self._tokenizer)
        self._decode: Any = decoder_for(self._model, stop_ids(self._model, self._tokenizer), cache_gib)
        self.has_prefix_cache = uses_tree(self._model, cache_gib)
        """Whether a completion is cheap where it follows an earlier one."""

    @time_limit.paused()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        prompts = [request_ids(request, self.task, self._tokenizer) for request in requests]
        asked = fitting(prompts, sampling, context_length(self._model.config))
        rows = [(index, draw) for index in asked for draw in range(requests[index].n)]
        stops = Stops(sampling.stop, self._tokenizer)
        results = self._decode(
            [prompts[index] for index, _ in rows],
            [requests[index].seed + draw for index, draw in rows],
            sampling,
            has_stopped=stops.has_stopped if sampling.stop else None,
            advance=advance,
        )
        completions: list[list[Completion]] = [[] for _ in requests]
        for (index, _), result in zip(rows, results, strict=True):
            completions[index].append(stops.completion(requests[index], prompts[index], result.ids, result.cut_off))
        return completions

    def close(self) -> None:
        self._model = self._decode = None
        torch.cuda.empty_cache()
