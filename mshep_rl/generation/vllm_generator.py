"""The generator that runs vLLM in this process."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.generation.interface import Advance, Completion, Request, Sampling
from mshep_rl.generation.prompts import Stops, fitting, request_ids
from mshep_rl.models import check_weights, load_tokenizer
from mshep_rl.runtime import time_limit
from mshep_rl.tasks import Task

VARIABLES = {
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # We have asked torch for a GPU by now, and a forked child could use none.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # Our metrics go to standard output.
    "VLLM_LOGGING_LEVEL": "WARNING",
}
"""The environment that vLLM starts in, unless the user has set these variables."""


class VllmGenerator:
    """A `Generator` on `vllm.LLM`, which is given `options` as its further arguments."""

    def __init__(self, model: str | Path, task: Task, options: dict[str, Any]) -> None:
        if isinstance(options.get("hf_token"), str):  # Some versions of vLLM log their arguments.
            options = dict(options)
            os.environ["HF_TOKEN"] = options.pop("hf_token")
        self._tokenizer = load_tokenizer(model)
        self.task = task.for_tokenizer(self._tokenizer)
        check_weights(model)
        os.environ.update(VARIABLES | os.environ)
        try:
            from vllm import LLM
        except ImportError as error:
            raise ConfigError(f"engine.backend=vllm needs vLLM ({error}): pip install vllm==0.29.0") from None
        try:
            self._llm = LLM(str(model), **{"enable_prefix_caching": True, **options})
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"vLLM did not start {model} with engine.vllm={options}: {error}") from error

    @time_limit.paused()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        from vllm import SamplingParams

        prompts = [request_ids(request, self.task, self._tokenizer) for request in requests]
        asked = fitting(prompts, sampling, self._llm.llm_engine.model_config.max_model_len)
        stops = Stops(sampling.stop, self._tokenizer)
        params = [
            SamplingParams(
                n=requests[index].n if sampling.temperature else 1,  # vLLM refuses several greedy ones.
                seed=requests[index].seed,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                max_tokens=sampling.max_new_tokens,
                stop=list(sampling.stop),
                skip_special_tokens=not stops.with_special,
                spaces_between_special_tokens=False,
            )
            for index in asked
        ]
        replies = self._llm.generate([{"prompt_token_ids": prompts[index]} for index in asked], params, use_tqdm=False)
        completions: list[list[Completion]] = [[] for _ in requests]
        for index, reply in zip(asked, replies, strict=True):
            drawn = [
                stops.completion(requests[index], prompts[index], output.token_ids, output.finish_reason == "length")
                for output in reply.outputs
            ]
            completions[index] = drawn * (requests[index].n // len(drawn))
        if advance:
            advance(sum(map(len, completions)))
        return completions

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()
