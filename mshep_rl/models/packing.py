"""Packing runs a batch as one row of its distinct tokens, with no padding, and computes a shared prefix once.

Attention is the only layer that mixes tokens. So every other layer sees the packed row, and our attention function
gives each token the keys and values of its own row. The results equal those of a padded batch, up to rounding.
A model that cannot be packed is given rows of similar lengths instead.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mshep_rl.models.loading import Model, unwrapped

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
"""The architectures that may be packed. A test holds each to its padded results."""
MIN_WIDTH = 256
"""In a model with a smaller hidden size, the tree decoder's bookkeeping costs more than the tokens that it saves."""
MOST_PADDING = 0.1
"""The largest share of padding in a forward pass of a model that cannot be packed."""

_MOST_ATTENTION_PADDING = 0.25
"""The same for one call of attention in a packed batch. Attention is a small part of the work, and each call costs."""
_ATTENTION = "mshep_packed_sdpa"

Store = Callable[[int, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""A cache, which takes a layer's index and its new keys and values (N, heads, size), and returns them all, by slot."""
ForwardInputs = dict[str, Any]
"""The keyword arguments of a model's forward pass."""


class Row(NamedTuple):
    """One sequence of a packed batch."""

    slots: Sequence[int]
    """Where the keys and values of each of the row's tokens are."""
    new_ids: Sequence[int]
    """The row's last tokens, which neither an earlier row nor the store has."""


def reads_packed(model: Model) -> bool:
    """Says whether `inputs_to_read` packs this model's batches. The answer is the same on every device."""
    config = model.config
    return (
        config.model_type in ARCHITECTURES
        and config._attn_implementation in ("sdpa", _ATTENTION)
        and getattr(config, "is_causal", True)
    )


def can_pack(model: Model) -> bool:
    """Says whether the tree decoder and PPO's actor are to pack this model, which they do only on a CPU."""
    config = model.config
    return (
        model.device.type == "cpu"
        and reads_packed(model)
        and not getattr(config, "sliding_window", None)
        and not config.attention_dropout
        and config.hidden_size >= MIN_WIDTH
    )


def rows_that_fit(lengths: Iterable[int], most_tokens: float, most_padding: float = MOST_PADDING) -> int:
    """Returns how many of the first rows make one padded batch, which is at least one. The longest must come first."""
    count = tokens = width = 0
    for length in lengths:
        width = width or length
        tokens += length
        padded = (count + 1) * width
        if count and (padded > most_tokens or padded - tokens > most_padding * padded):
            break
        count += 1
    return count


def by_length(lengths: Sequence[int], most_padding: float = MOST_PADDING) -> list[list[int]]:
    """Returns the rows' indices in groups, each of which has at most this share of padding. The longest come first."""
    waiting = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    groups = []
    while waiting:
        count = rows_that_fit((lengths[row] for row in waiting), math.inf, most_padding)
        groups.append(waiting[:count])
        waiting = waiting[count:]
    return groups


def packed_inputs(model: Model, rows: Sequence[Row], store: Store) -> ForwardInputs:
    """Returns the arguments of a forward pass over the rows' new tokens, in order."""
    ids = [token for row in rows for token in row.new_ids]
    positions = [place for row in rows for place in range(len(row.slots) - len(row.new_ids), len(row.slots))]
    return _inputs(model, torch.tensor(ids), torch.tensor(positions), _Packing.of(rows, store))


def inputs_to_read(model: Model, input_ids: torch.Tensor, places: torch.Tensor) -> tuple[ForwardInputs, torch.Tensor]:
    """Returns the arguments of a forward pass, packed if the model allows, and where `places` are in its output.

    `input_ids` (B, T) is padded on the right. `places` (2, S) holds the rows and positions that will be read.
    """
    # cuDNN's attention builds a plan for each new shape, which can take longer than the pass, and most are new.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if not reads_packed(unwrapped(model)):
        return {"input_ids": input_ids, "use_cache": False}, places

    def on_device(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(unwrapped(model).device)

    ids = input_ids.cpu().numpy()
    rows, positions = places.cpu().numpy()
    lengths = np.zeros(len(ids), np.int64)
    np.maximum.at(lengths, rows, positions + 1)
    slots, (new_rows, new_positions) = _share_prefixes(ids, lengths)

    # Attention sees each row whole, in a table with others of a similar length.
    tables: list[np.ndarray] = []
    row_starts = np.zeros_like(lengths)
    for group in by_length(lengths.tolist(), _MOST_ATTENTION_PADDING):
        width = lengths[group[0]]
        if width:
            row_starts[group] = sum(table.size for table in tables) + width * np.arange(len(group))
            tables.append(slots[group, :width])
    packing = _WholeRows(
        shapes=[table.shape for table in tables],
        slots=on_device(np.concatenate(tables, axis=None)),
        outputs=on_device(row_starts[new_rows] + new_positions),
    )
    inputs = _inputs(unwrapped(model), on_device(ids[new_rows, new_positions]), on_device(new_positions), packing)
    return inputs, on_device(np.stack([np.zeros_like(rows), slots[rows, positions]]))


def logits_at(model: Model, input_ids: torch.Tensor, places: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the vocabulary's logits (D, V) at the distinct `places` alone, and for each place its row in them."""
    inputs, (rows, positions) = inputs_to_read(model, input_ids, places)
    distinct, index = (rows * inputs["input_ids"].shape[1] + positions).unique(return_inverse=True)
    head = unwrapped(model).get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, hidden: hidden[0].flatten(0, 1)[distinct]):
        return model(**inputs).logits.float(), index


def _inputs(
    model: Model, ids: torch.Tensor, positions: torch.Tensor, packing: "_Packing | _WholeRows"
) -> ForwardInputs:
    """Gives the model our attention function, and returns the arguments of a forward pass over one packed row."""
    if model.config._attn_implementation != _ATTENTION:
        AttentionInterface.register(_ATTENTION, _attend)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.set_attn_implementation(_ATTENTION)
    return {
        "input_ids": ids[None],
        "position_ids": positions[None],
        "attention_mask": ids.new_empty(1, 1, 0, 0),  # Given four dimensions, transformers builds no mask of its own.
        "use_cache": False,
        "packing": packing,
    }


def _share_prefixes(ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Gives each distinct prefix one slot. Returns each token's slot (B, T), and a row and position for each slot.

    Padding gets the slot of some other token.
    """
    in_row = np.arange(ids.shape[1]) < lengths[:, None]
    ids = np.where(in_row, ids, -1)
    # In sorted order, no earlier row shares more of a row's start than the one just before it.
    order = np.array(sorted(range(len(ids)), key=lambda row: ids[row].tobytes()))
    is_new = in_row[order]
    is_new[1:] &= np.logical_or.accumulate(ids[order[1:]] != ids[order[:-1]], axis=1)
    new_rows, new_positions = is_new.nonzero()
    slots = np.zeros_like(ids)
    slots[new_rows, new_positions] = np.arange(len(new_rows))
    slots[order] = np.maximum.accumulate(slots, axis=0)  # A shared token takes the slot above it.
    return slots, (order[new_rows], new_positions)


@dataclass(frozen=True)
class _WholeRows:
    """What our attention function needs to know of a batch that is read from its start.

    It repeats a shared prefix's attention for each row. That is plain causal attention, which needs no mask, so sdpa
    can use its flash kernel, whose memory grows only linearly with the length.
    """

    shapes: list[tuple[int, ...]]
    """The number of rows, and their padded length, in each call of attention."""
    slots: torch.Tensor
    """The slot of each token of those padded rows, end to end."""
    outputs: torch.Tensor
    """The index of each packed token among those, (N,)."""

    def attend(self, module: Any, states: Sequence[torch.Tensor], **options: Any) -> torch.Tensor:
        """Takes the queries, keys and values, each (N, heads, size), and returns the outputs in that shape."""
        sizes = [math.prod(shape) for shape in self.shapes]
        gathered = [tokens.index_select(0, self.slots).split(sizes) for tokens in states]
        window = options.get("sliding_window")
        outputs = []
        for (rows, width), *parts in zip(self.shapes, *gathered, strict=True):
            query, key, value = (part.unflatten(0, (rows, width)).transpose(1, 2) for part in parts)
            mask = None
            if window and width > window:
                mask = query.new_ones(width, width, dtype=torch.bool).tril().triu(1 - window)
            output, _ = sdpa_attention_forward(module, query, key, value, mask, **options)
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.outputs)


@dataclass(frozen=True)
class _Group:
    """A group of R rows that attend together, padded to Q new tokens and T tokens in all."""

    queries: torch.Tensor
    """The index of each new token in the packed row, (R, Q)."""
    slots: torch.Tensor
    """The slot of each token's keys and values, (R, T)."""
    mask: torch.Tensor
    """The causal mask to add to the attention scores, (R, 1, Q, T)."""

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> torch.Tensor:
        """Takes tensors of (tokens, heads, size), and returns one of (R × Q, heads, size)."""
        heads, size = query.shape[1:]
        query = _gather(query, self.queries)
        key = _gather(key, self.slots)
        value = _gather(value, self.slots)
        mask = self.mask.to(value.dtype)
        if query.shape[2] == 1:  # The query heads that share a key head attend as that many tokens of one head.
            grouped = query.reshape(len(query), key.shape[1], -1, size)
            return scaled_dot_product_attention(grouped, key, value, mask, scale=scale).reshape(-1, heads, size)
        output = scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
        return output.transpose(1, 2).reshape(-1, heads, size)


@dataclass(frozen=True)
class _Packing:
    """What our attention function needs to know of rows that continue what a store holds."""

    groups: list[_Group]
    outputs: torch.Tensor
    """The index of each packed token among the groups' padded outputs, (N,)."""
    store: Store

    @classmethod
    def of(cls, rows: Sequence[Row], store: Store) -> "_Packing":
        starts = [0, *accumulate(len(row.new_ids) for row in rows)]
        # Rows with one new token attend apart from the others, which would pad them many times over.
        decoding = [k for k, row in enumerate(rows) if len(row.new_ids) == 1]
        reading = [k for k, row in enumerate(rows) if len(row.new_ids) > 1]
        groups = []
        outputs = np.empty(starts[-1], np.int64)
        earlier_outputs = 0
        for members in (decoding, reading):
            if not members:
                continue
            queries = _padded([range(starts[k], starts[k + 1]) for k in members])
            slots = _padded([rows[k].slots for k in members])
            positions = queries + np.array([[len(rows[k].slots) - starts[k + 1]] for k in members])
            is_later = np.arange(slots.shape[1]) > positions[:, None, :, None]
            mask = np.where(is_later, np.float32("-inf"), np.float32(0))
            groups.append(_Group(torch.from_numpy(queries), torch.from_numpy(slots), torch.from_numpy(mask)))
            tokens, first_places = np.unique(queries, return_index=True)
            outputs[tokens] = earlier_outputs + first_places
            earlier_outputs += queries.size
        return cls(groups, torch.from_numpy(outputs), store)


def _padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Pads each row with its own last value, so that the padding points at something finite."""
    table = np.empty((len(rows), max(map(len, rows))), np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
        line[len(row) :] = row[-1]
    return table


def _gather(tokens: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """Returns (R, heads, T, size) from a tensor of (tokens, heads, size) and a table of indices (R, T)."""
    return tokens.index_select(0, table.flatten()).unflatten(0, table.shape).transpose(1, 2)


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    packing: _Packing | _WholeRows | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Computes one layer's attention for transformers. A batch that is not packed gets the ordinary kind."""
    if packing is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    if isinstance(packing, _WholeRows):
        return packing.attend(module, (query, key, value), **options)[None], None
    key, value = packing.store(module.layer_idx, key, value)
    padded = torch.cat([group.attend(query, key, value, options.get("scaling")) for group in packing.groups])
    return padded.index_select(0, packing.outputs)[None], None
