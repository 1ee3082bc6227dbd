"""Our transformers decoder behind the part of vLLM's `AsyncLLMEngine` that OpenRLHF's `RolloutRayActor` calls."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from openrlhf.trainer.ray.utils import get_physical_gpu_id
from transformers import AutoModelForImageTextToText

from mshep_rl.errors import RunError
from mshep_rl.generation import Sampling
from mshep_rl.generation.interface import PREFIX_CACHE_GIB, first_stop
from mshep_rl.generation.local import Stops
from mshep_rl.models import CpuDtype, load_config, load_model
from mshep_rl.models.plain_decoder import Decoded, stop_ids
from mshep_rl.models.tree_decoder import decoder_for
from mshep_rl.ppo.openrlhf.stand_ins.modules import SamplingParams
from mshep_rl.ppo.openrlhf.stand_ins.weight_group import WeightGroup, declared_gpu_id
from mshep_rl.tasks import Task

QUIET_S = 0.05
"""How long no request must have come before a batch starts. They come one by one."""
_DEVICE_ARGUMENT = 6
"""The place of the device among the arguments of torch's `rebuild_cuda_tensor`."""

_Handle = tuple[Callable[..., torch.Tensor], tuple[object, ...]]
"""What torch's `reduce_tensor` returns: a function and its arguments, which give the tensor in another process."""


@dataclass
class _Request:
    prompt: list[int]
    sampling: Sampling
    min_new_tokens: int
    result: "asyncio.Future[Decoded]"


class Engine:
    """An engine that decodes concurrent requests as one batch, and takes new weights from the actor.

    It takes the GPU's free memory while it decodes, and holds only its weights in between.
    """

    def __init__(self, model: str, seed: int, cpu_dtype: CpuDtype | None = None) -> None:
        # The weights must have the names of the actor's, which OpenRLHF loads whole if it also reads images.
        kind = AutoModelForImageTextToText if hasattr(load_config(model), "vision_config") else None
        self._model, self._tokenizer = load_model(model, kind=kind, cpu_dtype=cpu_dtype)
        self._device = self._model.device
        self._asleep = False
        self._stops = stop_ids(self._model, self._tokenizer)
        self._rng = random.Random(seed)
        self.seeds_drawn = 0
        self._waiting: list[_Request] = []
        self._last_request_at = 0.0
        self._unfinished = 0
        self._paused = False
        self._batcher: asyncio.Task[None] | None = None
        self.output_processor = SimpleNamespace(get_num_unfinished_requests=lambda: self._unfinished)

    async def generate(
        self, prompt: dict[str, list[int]], params: SamplingParams, request_id: str
    ) -> AsyncIterator[SimpleNamespace]:
        """Yields one finished response, in the form of vLLM's `RequestOutput`."""
        self._check_awake()
        stop = [params.stop] if isinstance(params.stop, str) else params.stop or []
        sampling = Sampling(
            temperature=params.temperature, top_p=params.top_p, max_new_tokens=params.max_tokens, stop=tuple(stop)
        )
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(prompt["prompt_token_ids"], sampling, params.min_tokens, result))
        self._last_request_at = time.monotonic()
        if self._batcher is None or self._batcher.done():
            self._batcher = asyncio.create_task(self._run_batches())
        self._unfinished += 1
        try:
            decoded = await result
        finally:
            self._unfinished -= 1
        log_probs = zip(decoded.ids, decoded.log_probs, strict=True)
        text, stop_text = self._text(decoded.ids, params, stop)
        output = SimpleNamespace(
            token_ids=decoded.ids,
            text=text,
            finish_reason="length" if decoded.cut_off and not stop_text else "stop",
            stop_reason=stop_text,
            logprobs=[{token: SimpleNamespace(logprob=value)} for token, value in log_probs],
        )
        yield SimpleNamespace(outputs=[output])

    async def collective_rpc(self, method: str, args: tuple[object, ...]) -> None:
        """Runs a method of OpenRLHF's extension of vLLM's worker (trainer/ray/vllm_worker_wrap.py)."""
        handlers: dict[str, Callable[..., None]] = {
            "init_process_group": self._join_group,
            "update_weight": self._receive_weight,
            "update_weight_cuda_ipc": self._copy_shared_weight,
        }
        await asyncio.to_thread(handlers[method], *args)

    async def pause_generation(self, mode: str) -> None:
        self._paused = True

    async def resume_generation(self) -> None:
        self._paused = False

    async def sleep(self, level: int) -> None:
        """Moves the weights to host memory."""
        self._asleep = True
        await asyncio.to_thread(self._model.to, "cpu")
        torch.cuda.empty_cache()

    async def wake_up(self, tags: list[str]) -> None:
        """Moves the weights back. The other tag, `kv_cache`, needs nothing, since each batch makes its own cache."""
        if "weights" in tags:
            await asyncio.to_thread(self._model.to, self._device)
            self._asleep = False

    async def is_sleeping(self) -> bool:
        return self._asleep

    async def reset_prefix_cache(self) -> None:
        """Does nothing, since no prefix is kept from one batch to the next."""

    def draw_seeds(self, count: int) -> list[int]:
        """Returns a seed for each of the next responses. A resumed run skips those that it has used."""
        self.seeds_drawn += count
        return [self._rng.getrandbits(64) for _ in range(count)]

    def _text(self, ids: list[int], params: SamplingParams, stop: list[str]) -> tuple[str, str | None]:
        """Returns the text as vLLM's v1/engine/detokenizer.py gives it, and the stop text that ended it.

        A stop text or an end-of-sequence token is part of the text only under `include_stop_str_in_output`.
        """
        shows_the_end = params.include_stop_str_in_output
        if ids and ids[-1] in self._stops and not shows_the_end:
            ids = ids[:-1]
        text = str(self._tokenizer.decode(ids, skip_special_tokens=params.skip_special_tokens))
        found = first_stop(text, stop)
        if not found:
            return text, None
        return text.partition(found)[0] + (found if shows_the_end else ""), found

    def _join_group(self, host: str, port: int, rank: int, world_size: int, *_: object) -> None:
        self._group = WeightGroup(host, port, rank, world_size)

    def _receive_weight(self, name: str, dtype: torch.dtype, shape: torch.Size, *_: object) -> None:
        weight = torch.empty(shape, dtype=dtype)
        self._group.broadcast(weight, src=0)
        self._load_weight(name, weight)

    def _copy_shared_weight(self, name: str, _: object, __: object, handles: dict[str, _Handle], *___: object) -> None:
        """Copies a weight out of the memory of the actor's rank on this engine's GPU. Each GPU has a handle."""
        if self._device.type != "cuda":
            rebuild, arguments = handles[declared_gpu_id()]
            self._load_weight(name, rebuild(*arguments))
            return
        rebuild, arguments = handles[get_physical_gpu_id()]
        here = list(arguments)
        here[_DEVICE_ARGUMENT] = self._device.index  # The actor may know the same GPU by another index.
        self._load_weight(name, rebuild(*here))
        torch.cuda.synchronize()  # The actor frees its tensor when this call returns.

    def _load_weight(self, name: str, weight: torch.Tensor) -> None:
        self._check_awake()
        self._model.get_parameter(name).data.copy_(weight)

    def _check_awake(self) -> None:
        if self._asleep:
            raise RunError("the engine was given work while it slept")

    async def _run_batches(self) -> None:
        while self._waiting:
            quiet_for = time.monotonic() - self._last_request_at
            if self._paused or quiet_for < QUIET_S:
                await asyncio.sleep(QUIET_S if self._paused else QUIET_S - quiet_for)
                continue
            alike = defaultdict(list)  # Requests that differ only in their limit on tokens can share a batch.
            for request in sorted(self._waiting, key=lambda own: own.prompt):  # Ray may deliver them in any order.
                sampling = request.sampling
                alike[sampling.temperature, sampling.top_p, sampling.stop, request.min_new_tokens].append(request)
            self._waiting = []
            for requests in alike.values():
                await self._run_batch(requests)

    async def _run_batch(self, requests: list[_Request]) -> None:
        try:
            results = await asyncio.to_thread(self._decode, requests)
        except Exception as error:  # Each caller must hear of it, or the trainer waits for ever.
            for request in requests:
                request.result.set_exception(error)
        else:
            for request, decoded in zip(requests, results, strict=True):
                limit = request.sampling.max_new_tokens  # The batch ran to the highest limit among its requests.
                cut_off = decoded.cut_off or len(decoded.ids) > limit
                request.result.set_result(Decoded(decoded.ids[:limit], decoded.log_probs[:limit], cut_off))

    def _decode(self, requests: list[_Request]) -> list[Decoded]:
        longest = max(requests, key=lambda request: request.sampling.max_new_tokens)
        prompts = [request.prompt for request in requests]
        decode = decoder_for(self._model, self._stops, PREFIX_CACHE_GIB)  # The weights may be new since the last batch.
        stop = longest.sampling.stop
        return decode(
            prompts,
            self.draw_seeds(len(requests)),
            longest.sampling,
            min_new_tokens=longest.min_new_tokens,
            has_stopped=Stops(stop, self._tokenizer, Task()).has_stopped if stop else None,
        )
