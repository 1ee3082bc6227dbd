"""The generator that runs a transformers model in this process, on a CPU or a GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mshep_rl.generation.decoding import Decoded, stop_ids
from mshep_rl.generation.interface import PREFIX_CACHE_GIB, Advance, Completion, Request, Sampling
from mshep_rl.generation.prompts import before_stop, continuation, fitting, request_ids
from mshep_rl.generation.tree_decoding import decoder_for, uses_tree
from mshep_rl.models import CpuDtype, context_length, load_model
from mshep_rl.steps import decode
from mshep_rl.tasks import Task


class TransformersGenerator:
    def __init__(
        self, model: str | Path, task: Task, cpu_dtype: CpuDtype | None = None, cache_gib: float = PREFIX_CACHE_GIB
    ) -> None:
        self.task = task
        self._model, self._tokenizer = load_model(model, cpu_dtype=cpu_dtype)
        self._decode: Any = decoder_for(self._model, stop_ids(self._model, self._tokenizer), cache_gib)
        self.remembers = uses_tree(self._model, cache_gib)
        """Whether a completion is cheap where it follows an earlier one."""

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        prompts = [request_ids(request, self.task, self._tokenizer) for request in requests]
        rows = [
            (index, k)
            for index in fitting(prompts, sampling, context_length(self._model.config))
            for k in range(requests[index].n)
        ]
        tail = 2 + max((len(stop.encode()) for stop in sampling.stop), default=0)  # A token holds a byte or more.

        def has_stopped(ids: list[int]) -> bool:
            return before_stop(decode(self._tokenizer, ids[-tail:]), sampling.stop) is not None

        results = self._decode(
            [prompts[index] for index, _ in rows],
            [requests[index].seed + k for index, k in rows],
            sampling,
            has_stopped=has_stopped if sampling.stop else None,
            advance=advance,
        )
        completions: list[list[Completion]] = [[] for _ in requests]
        for (index, _), result in zip(rows, results, strict=True):
            completions[index].append(self._completion(requests[index], prompts[index], result, sampling))
        return completions

    def close(self) -> None:
        self._model = self._decode = None
        torch.cuda.empty_cache()

    def _completion(self, request: Request, prompt: list[int], result: Decoded, sampling: Sampling) -> Completion:
        text = continuation(self._tokenizer, request, prompt, result.ids)
        if (kept := before_stop(text, sampling.stop)) is not None:
            return Completion(kept, "stop", len(prompt), len(result.ids))
        return Completion(text, "length" if result.cut_off else "end", len(prompt), len(result.ids))
