"""The generators that run a model in this process: transformers with our own decoders, and vLLM."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.generation.interface import Advance, Completion, Request, Sampling, before_stop, first_stop, request_ids
from mshep_rl.models import CpuDtype, Tokenizer, check_weights, context_length, load_model, load_tokenizer
from mshep_rl.runtime import time_limit
from mshep_rl.steps import decode
from mshep_rl.tasks import Task

_VLLM_VARIABLES = {
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # We have asked torch for a GPU by now, and a forked child could use none.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # Our metrics go to standard output.
    "VLLM_LOGGING_LEVEL": "WARNING",
}
"""The environment that vLLM starts in, unless the user has set these variables."""


class TransformersGenerator:
    """A `Generator` on our own decoders, for a CPU or a GPU."""

    def __init__(self, model: str | Path, task: Task, cpu_dtype: CpuDtype | None, cache_gib: float) -> None:
        from mshep_rl.models.plain_decoder import stop_ids
        from mshep_rl.models.tree_decoder import decoder_for, uses_tree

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
        asked = _fitting(prompts, sampling, context_length(self._model.config))
        rows = [(index, draw) for index in asked for draw in range(requests[index].n)]
        stops = Stops(sampling.stop, self._tokenizer, self.task)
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
        import torch

        self._model = self._decode = None
        torch.cuda.empty_cache()


class VllmGenerator:
    """A `Generator` on `vllm.LLM`, which is given `options` as its further arguments."""

    def __init__(self, model: str | Path, task: Task, options: dict[str, Any]) -> None:
        if isinstance(options.get("hf_token"), str):  # Some versions of vLLM log their arguments.
            options = dict(options)
            os.environ["HF_TOKEN"] = options.pop("hf_token")
        self._tokenizer = load_tokenizer(model)
        self.task = task.for_tokenizer(self._tokenizer)
        check_weights(model)
        os.environ.update(_VLLM_VARIABLES | os.environ)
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
        asked = _fitting(prompts, sampling, self._llm.llm_engine.model_config.max_model_len)
        stops = Stops(sampling.stop, self._tokenizer, self.task)
        params = [
            SamplingParams(
                n=requests[index].n if sampling.temperature else 1,  # vLLM refuses several greedy ones.
                seed=requests[index].seed,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                max_tokens=sampling.max_new_tokens,
                stop=list(sampling.stop),
                skip_special_tokens=not stops.hold_special,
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


def _fitting(prompts: Sequence[list[int]], sampling: Sampling, context: int) -> list[int]:
    """Returns the indices of the prompts that leave room for `max_new_tokens`, so that no miss is for want of room."""
    if sampling.max_new_tokens >= context:
        raise ConfigError(f"max_new_tokens={sampling.max_new_tokens} leaves no room in the model's {context} tokens")
    return [index for index, ids in enumerate(prompts) if len(ids) + sampling.max_new_tokens <= context]


class Stops:
    """Finds stop texts in sampled ids. One that holds a special token is looked for in text that keeps those."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer, task: Task) -> None:
        self._texts = texts
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values() if texts else ()
        self.hold_special = any(token.special and token.content in text for token in added for text in texts)
        self._hidden = task.hidden_tokens(tokenizer)
        self._is_for_turns = bool(task.environment)
        self._with_hidden = [text for text in texts if any(token in text for token in self._hidden.values())]
        self._tail = 2 + max((len(text.encode()) for text in texts), default=0)  # A token holds a byte or more.

    def has_stopped(self, ids: Sequence[int]) -> bool:
        """Says whether the last of these ids hold a stop text."""
        tail = ids[-self._tail :]
        if self._with_hidden:
            text_with_special = decode(self._tokenizer, tail, hidden={})
            if before_stop(text_with_special, self._with_hidden) is not None:
                return True
        return before_stop(decode(self._tokenizer, tail, self._hidden), self._texts) is not None

    def completion(self, request: Request, prompt: Sequence[int], ids: Sequence[int], cut_off: bool) -> Completion:
        """Returns the sampled ids as a completion, which ends before any stop text."""
        text = continuation(self._tokenizer, request, prompt, ids, self._hidden)
        kept, stop = before_stop(text, self._texts), first_stop(text, self._texts)
        if kept is None and self._with_hidden:
            text_with_special = continuation(self._tokenizer, request, prompt, ids, hidden={})
            kept = before_stop(text_with_special, self._with_hidden)
            stop = first_stop(text_with_special, self._with_hidden)
            if kept:
                for token in self._hidden.values():
                    kept = kept.replace(token, "")
        if kept is not None:
            return Completion(kept, "stop", len(prompt), len(ids), stop)
        if self._is_for_turns and not cut_off:  # A model may end its turn with a token that is not hidden.
            text = continuation(self._tokenizer, request, prompt, ids[:-1], self._hidden)
        return Completion(text, "length" if cut_off else "end", len(prompt), len(ids))


def continuation(
    tokenizer: Tokenizer, request: Request, prompt: Sequence[int], ids: Sequence[int], hidden: Mapping[int, str]
) -> str:
    """Returns the text of sampled ids.

    SentencePiece drops the first space of what it decodes. That suits a whole response, but not one after a prefix,
    so that is decoded together with the prompt's last few tokens.
    """
    if request.prefix or request.ids:
        context = list(prompt[-4:])
        before = decode(tokenizer, context, hidden)
        both = decode(tokenizer, [*context, *ids], hidden)
        if both.startswith(before):
            return both[len(before) :]
    return decode(tokenizer, ids, hidden)
