"""The decoder for any model and device, which the transformers generator and PPO's CPU adapter use.

It decodes in padded batches, with one random number for each token, so a row's seed alone decides what it draws. It is
faster than transformers' `generate` through a cache that grows in place, and attention that does not copy that cache.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, TopPLogitsWarper
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mshep_rl.models.loading import Model, Tokenizer

SPARE_TOKENS = 32
"""The room for further tokens that the cache gets whenever it grows."""
_GROUPED_ATTENTION = "mshep_grouped_sdpa"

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

    @property
    def batch_size(self) -> int: ...


@dataclass
class Decoded:
    """The continuation of one prompt."""

    ids: list[int] = field(default_factory=list)
    """The new tokens, with the end-of-sequence token if one came."""
    log_probs: list[float] = field(default_factory=list)
    """Each token's log-probability under the distribution that it was drawn from."""
    cut_off: bool = True
    """Whether it has reached neither an end-of-sequence token nor a stop text."""

    def append(self, token: int, log_prob: float, stops: Collection[int], has_stopped: HasStopped | None) -> None:
        """Adds a token, and notes whether the continuation ends with it."""
        self.ids.append(token)
        self.log_probs.append(log_prob)
        has_ended = token in stops or (has_stopped is not None and has_stopped(self.ids))
        self.cut_off = not has_ended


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
    """Continues each prompt by its own seed, until one of the tokens in `stops`.

    The batches hold prompts of like length, and keep equal prompts together.
    """
    _use_grouped_attention(model)
    order = sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row]))
    decoded: dict[int, Decoded] = {}
    for start in range(0, len(order), sampling.batch_size):
        rows = order[start : start + sampling.batch_size]
        batch = [tuple(prompts[row]) for row in rows]
        draws = np.stack([uniform_draws(seeds[row], sampling) for row in rows])
        results = _decode_batch(model, batch, torch.from_numpy(draws), sampling, stops, min_new_tokens, has_stopped)
        decoded.update(zip(rows, results, strict=True))
        if advance:
            advance(len(rows))
    return [decoded[row] for row in range(len(prompts))]


def stop_ids(model: Model, tokenizer: Tokenizer) -> set[int]:
    """Returns the end-of-sequence tokens that the model and its tokenizer name."""
    configured = model.generation_config.eos_token_id
    ids = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    return ids - {None}


def uniform_draws(seed: int, sampling: DecodingSettings) -> np.ndarray:
    """Returns a row's random numbers, one for each token that it may draw."""
    return np.random.default_rng(seed).random(sampling.max_new_tokens)


def tempered_log_probs(logits: torch.Tensor, sampling: DecodingSettings) -> torch.Tensor:
    """Returns the distribution (B, V) that tokens are drawn from. For greedy decoding it is the model's own."""
    if sampling.temperature > 0:
        logits = logits / sampling.temperature
        if sampling.top_p < 1:
            logits = TopPLogitsWarper(sampling.top_p)(None, logits)
    return logits.log_softmax(-1)


@torch.inference_mode()
def _decode_batch(
    model: Model,
    prompts: list[tuple[int, ...]],
    draws: torch.Tensor,
    sampling: DecodingSettings,
    stops: Collection[int],
    min_new_tokens: int,
    has_stopped: HasStopped | None,
) -> list[Decoded]:
    """Reads each distinct prompt once, and drops rows from the batch as they finish. `draws` is (B, new tokens)."""
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    width = max(map(len, distinct))
    ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in distinct], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in distinct], device=model.device)
    cache = DynamicCache(config=model.config)
    # Layers of other kinds, such as sliding windows, stay transformers' own.
    cache.layers = [_InPlaceLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]

    def next_logits(new_ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -new_ids.shape[1] :]
        output = model(
            new_ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float()

    copies = torch.tensor([distinct[prompt] for prompt in prompts], device=model.device)
    logits = next_logits(ids, mask)[copies]
    mask = mask[copies]
    _keep_rows(cache, copies)

    results = [Decoded() for _ in prompts]
    running = results
    draws = draws.to(model.device)
    for position in range(sampling.max_new_tokens):
        if position < min_new_tokens:
            logits[:, list(stops)] = -torch.inf
        tokens, log_probs = _draw(logits, sampling, draws[:, position, None])
        for result, token, log_prob in zip(running, tokens[:, 0].tolist(), log_probs[:, 0].tolist(), strict=True):
            result.append(token, log_prob, stops, has_stopped)
        unfinished = [row for row, result in enumerate(running) if result.cut_off]
        if not unfinished or position + 1 == sampling.max_new_tokens:
            break
        if len(unfinished) < len(running):
            unfinished = _fewest_moves(unfinished)
            keep = torch.tensor(unfinished, device=model.device)
            running = [running[row] for row in unfinished]
            tokens, mask, draws = tokens[keep], mask[keep], draws[keep]
            _keep_rows(cache, keep)
        mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
        logits = next_logits(tokens, mask)
    return results


def _draw(logits: torch.Tensor, sampling: DecodingSettings, draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a token (B, 1) and its log-probability (B, 1), from logits (B, V) and uniform draws (B, 1)."""
    log_probs = tempered_log_probs(logits, sampling)
    if sampling.temperature == 0:
        best = log_probs.max(-1, keepdim=True)
        return best.indices, best.values
    # This takes one random number for a row, where `torch.multinomial` takes one for every token of the vocabulary.
    cumulative = log_probs.exp().cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True)
    return tokens, log_probs.gather(-1, tokens)


def _keep_rows(cache: DynamicCache, rows: torch.Tensor) -> None:
    """Keeps these rows, in this order. A layer with a recurrent state has only `reorder_cache` for that."""
    for layer in cache.layers:
        if isinstance(layer, _InPlaceLayer):
            layer.batch_select_indices(rows)
        else:
            layer.reorder_cache(rows)


def _fewest_moves(rows: list[int]) -> list[int]:
    """Reorders the ascending `rows` so that keeping only them moves the fewest: the last ones fill the gaps.

    >>> _fewest_moves([0, 2, 3, 5])
    [0, 5, 2, 3]
    """
    kept, last = set(rows), reversed(rows)
    return [place if place in kept else next(last) for place in range(len(rows))]


class _InPlaceLayer(DynamicLayer):
    """A cache layer that grows and drops rows in place. transformers' own copies itself whole at every token.

    Its `keys` and `values` (B, heads, T, size) are views of two buffers that have room for more tokens.
    """

    _buffers: list[torch.Tensor]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._buffers = [keys[:, :, :0], values[:, :, :0]]
        start = self.get_seq_length()
        end = start + keys.shape[2]
        missing = end - self._buffers[0].shape[2]
        if missing > 0:
            self._buffers = [torch.nn.functional.pad(old, (0, 0, 0, missing + SPARE_TOKENS)) for old in self._buffers]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, start:end] = new
        return self._view_first(end)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        if len(indices) > len(self._buffers[0]):
            self._buffers = [buffer[indices] for buffer in self._buffers]
        else:
            (moved,) = (indices != torch.arange(len(indices), device=indices.device)).nonzero(as_tuple=True)
            for buffer in self._buffers:
                buffer[moved] = buffer[indices[moved]]
            self._buffers = [buffer[: len(indices)] for buffer in self._buffers]
        self._view_first(self.get_seq_length())

    def _view_first(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)
        return self.keys, self.values


def _use_grouped_attention(model: Model) -> None:
    """Replaces `sdpa`, which under a padding mask copies the cache at every token, once for each query head."""
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_GROUPED_ATTENTION, _attend)
        AttentionMaskInterface.register(_GROUPED_ATTENTION, sdpa_mask)
        model.set_attn_implementation(_GROUPED_ATTENTION)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> Any:
    """Lets the query heads (B, heads, 1, size) of a group attend as that many tokens of one head, for a new token."""
    rows, heads, tokens, size = query.shape
    if tokens > 1 or mask is None or mask.shape[1] > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    grouped = query.reshape(rows, key.shape[1], -1, size)
    output = torch.nn.functional.scaled_dot_product_attention(grouped, key, value, mask, scale=options.get("scaling"))
    return output.reshape(rows, 1, heads, -1), None
