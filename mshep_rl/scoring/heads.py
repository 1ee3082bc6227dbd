"""Gets a model's logits at the steps' positions alone. Those for a whole vocabulary at every token would dwarf them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.models.packing import inputs_to_read
from mshep_rl.scoring.encoding import Encoded


def collate(rows: Sequence[Encoded]) -> dict[str, torch.Tensor]:
    """`input_ids` (B, T), and `places` (2, S): the row and the position of each score.

    Padding is on the right, where causal attention never sees it, so no attention mask is needed.
    """
    places = [(index, position) for index, row in enumerate(rows) for position in row.positions]
    return {
        "input_ids": pad_sequence([torch.tensor(row.ids, dtype=torch.long) for row in rows], batch_first=True),
        "places": torch.tensor(places, dtype=torch.long).reshape(-1, 2).T,
    }


def label_logits(
    model: Any, head: Any, input_ids: torch.Tensor, places: torch.Tensor, ids: list[int], beside: Any = None
) -> torch.Tensor:
    """The logits (S, labels) of the tokens `ids`. `head` is the output layer of the language model inside `model`.

    The head is narrowed, not bypassed, so that DeepSpeed, DDP and LoRA still see an ordinary forward pass.
    `beside` is a further head on the same hidden states, whose outputs follow the logits.
    """
    inputs, places = inputs_to_read(model, input_ids, places)

    def narrowed(hidden: torch.Tensor) -> torch.Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            bias = None if head.bias is None else head.bias[ids].float()
            read = hidden[places[0], places[1]].float()
            own = torch.nn.functional.linear(read, head.weight[ids].float(), bias)
            return own if beside is None else torch.cat([own, beside(read)], dim=-1)

    head.forward = narrowed
    try:
        logits: torch.Tensor = model(**inputs).logits
    finally:
        del head.forward
    return logits
