"""Packing runs a batch as one row of its distinct tokens, with no padding, and computes a shared prefix once.

Attention is the only layer that mixes tokens. So every other layer sees the packed row, and our attention function
gives each token the keys and values of its own row. The results equal those of a padded batch, up to rounding.
"""

from collections.abc import Callable, Sequence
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
"""In a model with a smaller hidden size, the bookkeeping costs more than the tokens that it saves."""
LONGEST_ROW = 1024
"""A batch with a longer row is padded, since packing's attention mask grows with the square of the length."""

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


def can_pack(model: Model) -> bool:
    """Says whether packing is both right and quicker for this model. It has never run on a GPU, so it is off there."""
    config = model.config
    return (
        model.device.type == "cpu"
        and config.model_type in ARCHITECTURES
        and config._attn_implementation in ("sdpa", _ATTENTION)
        and not getattr(config, "sliding_window", None)
        and not config.attention_dropout
        and config.hidden_size >= MIN_WIDTH
    )


def packed_inputs(model: Model, rows: Sequence[Row], store: Store | None = None) -> ForwardInputs:
    """Returns the arguments of a forward pass over the rows' new tokens, in order.

    With no `store`, a token's slot is its index in that order.
    """
    if model.config._attn_implementation != _ATTENTION:
        AttentionInterface.register(_ATTENTION, _attend)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.set_attn_implementation(_ATTENTION)
    positions = [place for row in rows for place in range(len(row.slots) - len(row.new_ids), len(row.slots))]
    return {
        "input_ids": torch.tensor([[token for row in rows for token in row.new_ids]]),
        "position_ids": torch.tensor([positions]),
        "attention_mask": torch.empty(1, 1, 0, 0),  # Given four dimensions, transformers builds no mask of its own.
        "use_cache": False,
        "packing": _Packing.of(rows, store),
    }


def inputs_to_read(model: Model, input_ids: torch.Tensor, places: torch.Tensor) -> tuple[ForwardInputs, torch.Tensor]:
    """Returns the arguments of a forward pass, packed if the model allows, and where `places` are in its output.

    `input_ids` (B, T) is padded on the right. `places` (2, S) holds the rows and positions that will be read.
    """
    if not can_pack(unwrapped(model)) or input_ids.shape[1] > LONGEST_ROW:
        return {"input_ids": input_ids, "use_cache": False}, places
    lengths = torch.zeros(len(input_ids), dtype=torch.long).scatter_reduce(0, places[0], places[1] + 1, "amax")
    sequences = [ids[:length] for ids, length in zip(input_ids.tolist(), lengths.tolist(), strict=True)]
    rows = _share_prefixes(sequences)
    packed_places = [(0, rows[row].slots[position]) for row, position in places.T.tolist()]
    return packed_inputs(unwrapped(model), rows), torch.tensor(packed_places).T


def logits_at(model: Model, input_ids: torch.Tensor, places: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the vocabulary's logits (D, V) at the distinct `places` alone, and for each place its row in them."""
    inputs, places = inputs_to_read(model, input_ids, places)
    distinct, index = places.unique(dim=1, return_inverse=True)
    head = unwrapped(model).get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, hidden: hidden[0][distinct[0], distinct[1]]):
        return model(**inputs).logits.float(), index


def _share_prefixes(sequences: Sequence[Sequence[int]]) -> list[Row]:
    """Returns the sequences as rows in which each distinct prefix has one slot."""
    slot_of: dict[tuple[int, int], int] = {}  # The key is the slot of the token before, and the token's own id.
    rows = []
    for ids in sequences:
        known = len(slot_of)
        slots = []
        slot = -1
        for token in ids:
            slot = slot_of.setdefault((slot, token), len(slot_of))
            slots.append(slot)
        new = len(slot_of) - known
        rows.append(Row(slots, ids[len(ids) - new :]))
    return rows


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
    """What our attention function needs to know of a packed batch."""

    groups: list[_Group]
    outputs: torch.Tensor
    """The index of each packed token among the groups' padded outputs, (N,)."""
    store: Store | None

    @classmethod
    def of(cls, rows: Sequence[Row], store: Store | None) -> "_Packing":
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
    packing: _Packing | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Computes one layer's attention for transformers. A batch that is not packed gets the ordinary kind."""
    if packing is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    if packing.store:
        key, value = packing.store(module.layer_idx, key, value)
    padded = torch.cat([group.attend(query, key, value, options.get("scaling")) for group in packing.groups])
    return padded.index_select(0, packing.outputs)[None], None
