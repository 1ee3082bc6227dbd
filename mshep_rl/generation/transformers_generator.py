"""The generator that runs a transformers model in this process, on a CPU or a GPU."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from mshep_rl.errors import DataError
from mshep_rl.generation.decoding import decode_all, stop_ids
from mshep_rl.generation.interface import Completion, Request, Sampling
from mshep_rl.models import context_length, load_model, prompt_ids, text_ids
from mshep_rl.steps import decode
from mshep_rl.tasks import Task


class TransformersGenerator:
    def __init__(self, model: str | Path, task: Task, seed: int) -> None:
        self.task = task
        self._model, self._tokenizer = load_model(model)
        self._rng = torch.Generator(self._model.device).manual_seed(seed)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Callable[[int], None] | None = None
    ) -> list[Completion]:
        encoded = {request: self._encode(request, sampling) for request in dict.fromkeys(requests)}
        prompts = [encoded[request] for request in requests]
        stops = stop_ids(self._model, self._tokenizer)
        results = decode_all(self._model, prompts, sampling, stops, self._rng, advance=advance)
        return [
            Completion(decode(self._tokenizer, result.ids), result.cut_off, len(prompt), len(result.ids))
            for prompt, result in zip(prompts, results, strict=True)
        ]

    def _encode(self, request: Request, sampling: Sampling) -> list[int]:
        ids = prompt_ids(self._tokenizer, self.task.render(request.problem, self._tokenizer))
        ids += text_ids(self._tokenizer, request.prefix)
        if len(ids) + sampling.max_new_tokens > context_length(self._model.config):
            raise DataError(
                f"{len(ids)} prompt tokens and max_new_tokens={sampling.max_new_tokens} pass the model's limit of "
                f"{context_length(self._model.config)}, for the problem {request.problem[:60]!r}"
            )
        return ids
