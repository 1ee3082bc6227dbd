"""The decoder for any model and device, and what it has in common with the tree decoder.

It decodes in a padded batch that fits the free memory, and waiting rows join as others finish. There is one random
number for each token, so a row's seed alone decides what it draws, even if it is set aside and taken up again.
"""

import logging
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import TopPLogitsWarper

from mshep_rl.errors import RunError
from mshep_rl.models.loading import Model, Tokenizer
from mshep_rl.models.memory import Room, is_out_of_memory
from mshep_rl.models.padded_cache import SPARE_TOKENS, PaddedCache, on_device, use_grouped_attention

logger = logging.getLogger(__name__)

TOKENS_AHEAD = 256
"""A row joins only if the batch can then grow by so many tokens. Room for `max_new_tokens` would mostly stay empty."""
GPU_JOIN_STEPS = 3
"""Rows join once the batch's empty places add up to so many whole steps, which is about what a join costs."""
CPU_JOIN_STEPS = 24
"""The same on a CPU, where a step with fewer rows is quicker, so an empty place wastes little."""
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which builds a plan for each new shape, and so at every token."""

HasStopped = Callable[[list[int]], bool]
"""Says whether a row's new tokens end in a stop text."""
CountFinished = Callable[[int], None]
"""Is told how many rows have just finished."""


class DecodingSettings(Protocol):
    """What a decoder reads of `generation.Sampling`."""

    @property
    def temperature(self) -> float: ...

    @property
    def top_p(self) -> float: ...

    @property
    def max_new_tokens(self) -> int: ...

    def batch_limit(self, gpu: bool) -> int: ...


@dataclass
class Decoded:
    """The continuation of one prompt."""

    ids: list[int] = field(default_factory=list)
    """The new tokens, with the end-of-sequence token if one came."""
    log_probs: list[float] = field(default_factory=list)
    """Each token's log-probability under the distribution that it was drawn from."""
    cut_off: bool = True
    """Whether it has reached neither an end-of-sequence token nor a stop text."""


class Rollout:
    """A prompt that is being continued."""

    def __init__(self, prompt: Sequence[int], seed: int) -> None:
        self.ids = list(prompt)
        """The prompt and the new tokens."""
        self.result = Decoded()
        self.finished = False
        self.random = np.random.default_rng(seed)
        self.uniform = self.random.random()
        """The random number for its next token."""


@dataclass
class Call:
    """One call of a decoder: how it draws, when a rollout ends, and how much memory it may take."""

    model: Model
    sampling: DecodingSettings
    stops: Collection[int]
    min_new_tokens: int
    has_stopped: HasStopped | None
    advance: CountFinished | None
    unreported: int = 0
    """Rollouts that have finished since `advance` was last called."""

    def __post_init__(self) -> None:
        self.room = Room.free_for(self.model, self.sampling.batch_limit(gpu=self.model.device.type != "cpu"))

    def run(self, rollouts: list[Rollout], finish: Callable[[list[Rollout]], None]) -> list[Decoded]:
        """Has `finish` continue the rollouts. If memory runs out, it gets the unfinished ones, and half the room."""
        while unfinished := [rollout for rollout in rollouts if not rollout.finished]:
            self.room.most_rows = min(self.room.most_rows, len(unfinished))
            tokens_before = sum(len(rollout.ids) for rollout in unfinished)
            if self._fits(finish, unfinished):
                break
            if self.room.most_rows > 1:
                self.room.halve()
                logger.info("Memory ran out, so generation goes on with at most %d rows.", self.room.most_rows)
            elif sum(len(rollout.ids) for rollout in unfinished) == tokens_before:
                raise RunError(
                    f"memory on {self.model.device} ran out while generating one row alone (the longest that is left "
                    f"has {max(len(rollout.ids) for rollout in unfinished):,} tokens): free some memory, "
                    "lower max_new_tokens, or use shorter prompts or a smaller model"
                )
        self.report(at_least=1)
        return [rollout.result for rollout in rollouts]

    def _fits(self, finish: Callable[[list[Rollout]], None], rollouts: list[Rollout]) -> bool:
        try:
            with torch.inference_mode(), sdpa_kernel(_ATTENTION_KERNELS):
                finish(rollouts)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def log_probs(self, logits: torch.Tensor, rollouts: Sequence[Rollout]) -> torch.Tensor:
        """Returns the distributions (B, V) that the rollouts draw from. A greedy one's is the model's own."""
        if self.min_new_tokens and any(map(self.may_not_end, rollouts)):
            held_back = [[row] for row, rollout in enumerate(rollouts) if self.may_not_end(rollout)]
            logits[on_device(held_back, self.model), on_device(list(self.stops), self.model)] = -torch.inf
        if self.sampling.temperature > 0:
            logits = logits / self.sampling.temperature
            if self.sampling.top_p < 1:
                logits = TopPLogitsWarper(self.sampling.top_p)(None, logits)
        return logits.log_softmax(-1)

    def take(self, rollout: Rollout, token: int, log_prob: float) -> None:
        """Adds a token to a rollout, and notes whether the rollout ends with it."""
        result = rollout.result
        rollout.ids.append(token)
        result.ids.append(token)
        result.log_probs.append(log_prob)
        rollout.uniform = rollout.random.random()
        has_ended = token in self.stops or (self.has_stopped is not None and self.has_stopped(result.ids))
        result.cut_off = not has_ended
        rollout.finished = has_ended or len(result.ids) == self.sampling.max_new_tokens
        self.unreported += rollout.finished

    def may_not_end(self, rollout: Rollout) -> bool:
        return len(rollout.result.ids) < self.min_new_tokens

    def most_tokens(self, rollouts: Sequence[Rollout]) -> int:
        """Returns the length that the longest of the rollouts may reach."""
        return max(len(rollout.ids) - len(rollout.result.ids) for rollout in rollouts) + self.sampling.max_new_tokens

    def report(self, at_least: int) -> None:
        """Reports the finished rollouts once there are enough. The first few would make the time left far too long."""
        if self.advance and self.unreported >= at_least:
            self.advance(self.unreported)
            self.unreported = 0


def decode_all(
    model: Model,
    prompts: Sequence[Sequence[int]],
    seeds: Sequence[int],
    sampling: DecodingSettings,
    stops: Collection[int],
    *,
    min_new_tokens: int = 0,
    has_stopped: HasStopped | None = None,
    advance: CountFinished | None = None,
) -> list[Decoded]:
    """Continues each prompt by its own seed, until one of the tokens in `stops`. It keeps no memory afterwards."""
    use_grouped_attention(model)
    call = Call(model, sampling, stops, min_new_tokens, has_stopped, advance)
    rollouts = [Rollout(prompt, seed) for prompt, seed in zip(prompts, seeds, strict=True)]
    try:
        return call.run(rollouts, lambda unfinished: _Batch(call, unfinished).finish())
    finally:
        torch.cuda.empty_cache()  # Another process on the same GPU may be next.


def stop_ids(model: Model, tokenizer: Tokenizer) -> set[int]:
    """Returns the end-of-sequence tokens that the model and its tokenizer name."""
    configured = model.generation_config.eos_token_id
    ids = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    return ids - {None}


class _Batch:
    """The rollouts that are running, and those that wait. The cache has all but the last token of each running one."""

    _cache: PaddedCache

    def __init__(self, call: Call, rollouts: list[Rollout]) -> None:
        self._call = call
        self._most_tokens = call.most_tokens(rollouts)
        # Prompts of like length need little padding, and equal ones are read once.
        self._waiting = deque(sorted(rollouts, key=lambda rollout: (len(rollout.ids), rollout.ids)))
        self._running: list[Rollout] = []

    def finish(self) -> None:
        join_steps = CPU_JOIN_STEPS if self._call.model.device.type == "cpu" else GPU_JOIN_STEPS
        while self._waiting or self._running:
            while newcomers := self._next_newcomers():
                self._let_in(newcomers)
            wasted_steps = 0.0
            while self._running and wasted_steps < join_steps:
                wasted_steps += max(0, 1 - len(self._running) / self._rows_with_room(self._cache.width))
                self._step()

    def _rows_with_room(self, tokens: int) -> int:
        """Returns how many rows of this many tokens have room to grow."""
        return self._call.room.rows(min(tokens + TOKENS_AHEAD, self._most_tokens) + SPARE_TOKENS)

    def _next_newcomers(self) -> list[Rollout]:
        """Takes as many waiting rollouts as have room, and can be read in one forward pass."""
        if self._running and not self._cache.can_join:
            return []
        width = self._cache.width if self._running else 0
        newcomers: list[Rollout] = []
        distinct = longest = 0
        while self._waiting:
            ids = self._waiting[0].ids
            longest = max(longest, len(ids))
            distinct += not newcomers or ids != newcomers[-1].ids
            is_full = len(self._running) + len(newcomers) >= self._rows_with_room(max(width, longest))
            if is_full or (distinct > 1 and distinct * longest > self._call.room.tokens_read):
                break
            newcomers.append(self._waiting.popleft())
        return newcomers

    def _let_in(self, newcomers: list[Rollout]) -> None:
        """Reads each distinct prompt once, and draws the newcomers' first tokens."""
        distinct: dict[tuple[int, ...], int] = {}
        copies = [distinct.setdefault(tuple(rollout.ids), len(distinct)) for rollout in newcomers]
        lengths = list(map(len, distinct))
        width = max(lengths)
        if self._running:
            self._cache.compact()
        cache = PaddedCache(self._call.model)
        logits = cache.next_logits([[0] * (width - len(ids)) + list(ids) for ids in distinct], lengths)
        self._draw(logits[on_device(copies, self._call.model)], newcomers)
        unfinished = [row for row, rollout in enumerate(newcomers) if not rollout.finished]
        if not unfinished:
            return
        cache.keep([copies[row] for row in unfinished], width)
        if self._running:
            self._cache.join(cache)
        else:
            self._cache = cache
        self._running += [newcomers[row] for row in unfinished]

    def _step(self) -> None:
        """Draws a token for each running rollout, and drops those that end with it."""
        running = self._running
        ids = [rollout.ids[-1:] for rollout in running]
        self._draw(self._cache.next_logits(ids, [len(rollout.ids) for rollout in running]), running)
        rows = [row for row, rollout in enumerate(running) if not rollout.finished]
        if len(rows) > self._call.room.rows(self._cache.width + SPARE_TOKENS):
            # The batch has outgrown its room. The shortest rollouts wait, as they cost the least to read again.
            rows.sort(key=lambda row: -len(running[row].ids))
            kept = self._rows_with_room(self._cache.width)
            self._waiting.extendleft(running[row] for row in rows[kept:])
            rows = sorted(rows[:kept])
        if len(rows) == len(running):
            return
        rows = _fewest_moves(rows)
        self._running = [running[row] for row in rows]
        if rows:
            self._cache.keep(rows, longest=max(len(rollout.ids) for rollout in self._running) - 1)
        else:
            del self._cache

    def _draw(self, logits: torch.Tensor, rollouts: list[Rollout]) -> None:
        """Gives each rollout a token, from the logits (B, V)."""
        call = self._call
        log_probs = call.log_probs(logits, rollouts)
        if call.sampling.temperature == 0:
            tokens = log_probs.argmax(-1, keepdim=True)
        else:
            # This takes one random number for a row, where `torch.multinomial` takes one for every token.
            uniforms = on_device([[rollout.uniform] for rollout in rollouts], call.model, torch.float64)
            cumulative = log_probs.exp().cumsum(-1, dtype=torch.float64)
            tokens = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:], right=True)
        # One transfer takes both to the host, which waits for the GPU only here.
        drawn = torch.cat([tokens.double(), log_probs.gather(-1, tokens).double()], dim=1).tolist()
        for rollout, (token, log_prob) in zip(rollouts, drawn, strict=True):
            call.take(rollout, int(token), log_prob)
        call.report(at_least=self._rows_with_room(self._most_tokens))


def _fewest_moves(rows: list[int]) -> list[int]:
    """Reorders the ascending `rows` so that keeping only them moves the fewest: the last ones fill the gaps.

    >>> _fewest_moves([0, 2, 3, 5])
    [0, 5, 2, 3]
    """
    kept, last = set(rows), reversed(rows)
    return [place if place in kept else next(last) for place in range(len(rows))]
