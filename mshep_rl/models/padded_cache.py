"""The plain decoder's cache of keys and values, which rows join and leave, and attention that does not copy it.

The rows are padded on the left, so that they all write their next token in the same column.
"""

from typing import Any

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mshep_rl.models.loading import Model

SPARE_TOKENS = 32
"""The room for further tokens that the cache gets whenever it grows."""
_GROUPED_ATTENTION = "mshep_grouped_sdpa"


class PaddedCache:
    """What a model remembers of a batch of rows."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cache = DynamicCache(config=model.config)
        # The mask alone keeps a layer to its sliding window.
        ordinary = (DynamicLayer, DynamicSlidingWindowLayer)
        self._cache.layers = [_InPlaceLayer() if type(layer) in ordinary else layer for layer in self._cache.layers]
        self.can_join = all(type(layer) in (_InPlaceLayer, LinearAttentionLayer) for layer in self._cache.layers)
        """Whether rows may join. A layer of another kind holds state that we do not know how to align."""
        self.width = 0
        """The tokens in each row, with its padding."""

    def next_logits(self, ids: list[list[int]], lengths: list[int]) -> torch.Tensor:
        """Adds equally many `ids` to each row, and returns the logits (B, V) after them.

        `lengths` says how many of each row's tokens are then no padding.
        """
        added = len(ids[0])
        self.width += added
        positions = torch.arange(-self.width, 0, device=self._model.device) + on_device(lengths, self._model)[:, None]
        output = self._model(
            on_device(ids, self._model),
            attention_mask=(positions >= 0).long() if min(lengths) < self.width else None,
            position_ids=positions[:, -added:].clamp(min=0),
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float()

    def keep(self, rows: list[int], longest: int) -> None:
        """Keeps these rows, in this order, and drops the padding that the `longest` of them does not need."""
        if self.can_join:
            self.width = longest
        indices = on_device(rows, self._model)
        moved = on_device([place for place, row in enumerate(rows) if place != row], self._model)
        for layer in self._cache.layers:
            if isinstance(layer, _InPlaceLayer):
                layer.keep(indices, moved, self.width)
            else:  # A layer with a recurrent state has only this method for it.
                layer.reorder_cache(indices)

    def compact(self) -> None:
        """Gives back the memory of the rows that have left, which otherwise stays taken until the cache grows."""
        for layer in self._cache.layers:
            if isinstance(layer, _InPlaceLayer):
                layer.compact()

    def join(self, other: "PaddedCache") -> None:
        """Puts another cache's rows after these. It empties that cache a layer at a time, so no row is held twice."""
        self.width = max(self.width, other.width)
        for layer in self._cache.layers:
            theirs = other._cache.layers.pop(0)
            if isinstance(layer, _InPlaceLayer):
                layer.join(theirs, self.width)
                continue
            for own, new in (layer.conv_states, theirs.conv_states), (layer.recurrent_states, theirs.recurrent_states):
                own.update({key: torch.cat([state, new[key]]) for key, state in own.items() if state is not None})


def on_device(values: list[Any], model: Model, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """Returns the values as a tensor on the model's device, without waiting for that device to finish its work."""
    return torch.tensor(values, dtype=dtype).to(model.device, non_blocking=True)


class _InPlaceLayer(DynamicLayer):
    """A cache layer that grows and drops rows in place. transformers' own copies itself whole at every token.

    Its `keys` and `values` (B, heads, T, size) are views of two buffers that have room for more tokens.
    """

    is_initialized: bool
    _buffers: list[torch.Tensor]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.dtype, self.device, self.is_initialized = keys.dtype, keys.device, True
            self._buffers = [pad(new, (0, 0, 0, SPARE_TOKENS)) for new in (keys, values)]
            return self._view_first(keys.shape[2])
        start = self.get_seq_length()
        end = start + keys.shape[2]
        missing = end - self._buffers[0].shape[2]
        if missing > 0:
            self._buffers = [pad(old, (0, 0, 0, missing + SPARE_TOKENS)) for old in self._buffers]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, start:end] = new
        return self._view_first(end)

    def keep(self, rows: torch.Tensor, moved: torch.Tensor, width: int) -> None:
        """Keeps the last `width` tokens of these rows. `moved` holds the places that get another row."""
        self._buffers = [buffer[:, :, self.get_seq_length() - width :] for buffer in self._buffers]
        if len(rows) > len(self._buffers[0]):
            self._buffers = [buffer[rows] for buffer in self._buffers]
        else:
            for buffer in self._buffers:
                buffer[moved] = buffer[rows[moved]]
            self._buffers = [buffer[: len(rows)] for buffer in self._buffers]
        self._view_first(width)

    def compact(self) -> None:
        self._buffers = [buffer.clone() for buffer in self._buffers]
        self._view_first(self.get_seq_length())

    def join(self, other: "_InPlaceLayer", width: int) -> None:
        """Puts another layer's rows after these, and pads them all to `width` tokens."""
        self._buffers = []
        for own, new in (self.keys, other.keys), (self.values, other.values):
            buffer = own.new_zeros(len(own) + len(new), own.shape[1], width + SPARE_TOKENS, own.shape[3])
            buffer[: len(own), :, width - own.shape[2] : width] = own
            buffer[len(own) :, :, width - new.shape[2] : width] = new
            self._buffers.append(buffer)
        self._view_first(width)

    def _view_first(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)
        return self.keys, self.values


def use_grouped_attention(model: Model) -> None:
    """Replaces `sdpa`, which under a padding mask copies the cache at every token, once for each query head."""
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_GROUPED_ATTENTION, _attend)
        AttentionMaskInterface.register(_GROUPED_ATTENTION, _mask)
        model.set_attn_implementation(_GROUPED_ATTENTION)


def _mask(**options: Any) -> Any:
    """Takes a padding mask to be needed. To look for a zero in it, transformers would wait for the GPU."""
    if options.get("attention_mask") is not None:
        options["allow_is_causal_skip"] = False
    return sdpa_mask(**options)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> Any:
    """Lets the query heads (B, heads, 1, size) of a group attend as that many tokens of one head, for a new token."""
    rows, heads, tokens, size = query.shape
    if tokens > 1 or mask is None or mask.shape[1] > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    grouped = query.reshape(rows, key.shape[1], -1, size)
    output = scaled_dot_product_attention(grouped, key, value, mask, scale=options.get("scaling"))
    return output.reshape(rows, 1, heads, -1), None
