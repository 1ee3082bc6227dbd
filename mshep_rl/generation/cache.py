"""A key-value cache that grows and drops rows in place. transformers' own copies itself whole at every token."""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

SPARE_TOKENS = 32


def new_cache(model_config: Any) -> DynamicCache:
    """Layers of other kinds, such as sliding windows, stay transformers' own."""
    cache = DynamicCache(config=model_config)
    cache.layers = [_InPlaceLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def keep_rows(cache: DynamicCache, rows: torch.Tensor) -> None:
    """Keeps these rows, in this order. A layer with a recurrent state has only `reorder_cache` for that."""
    for layer in cache.layers:
        if isinstance(layer, _InPlaceLayer):
            layer.batch_select_indices(rows)
        else:
            layer.reorder_cache(rows)


def fewest_moves(rows: list[int]) -> list[int]:
    """The ascending `rows`, reordered so that keeping only them moves the fewest: the last ones fill the gaps.

    >>> fewest_moves([0, 2, 3, 5])
    [0, 5, 2, 3]
    """
    kept, last = set(rows), reversed(rows)
    return [place if place in kept else next(last) for place in range(len(rows))]


class _InPlaceLayer(DynamicLayer):
    """`keys` and `values` (B, heads, T, size) are views of two buffers that have room for more tokens."""

    _buffers: list[torch.Tensor]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._buffers = [keys[:, :, :0], values[:, :, :0]]
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if (missing := end - self._buffers[0].shape[2]) > 0:
            self._buffers = [torch.nn.functional.pad(old, (0, 0, 0, missing + SPARE_TOKENS)) for old in self._buffers]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, start:end] = new
        return self._show(end)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        if len(indices) > len(self._buffers[0]):
            self._buffers = [buffer[indices] for buffer in self._buffers]
        else:
            (moved,) = (indices != torch.arange(len(indices), device=indices.device)).nonzero(as_tuple=True)
            for buffer in self._buffers:
                buffer[moved] = buffer[indices[moved]]
            self._buffers = [buffer[: len(indices)] for buffer in self._buffers]
        self._show(self.get_seq_length())

    def _show(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)
        return self.keys, self.values
