"""The forward passes that readouts share.

Each gets logits only where they are read, since those of a whole vocabulary at every token would fill the memory.
In the shapes, B counts solutions, T their padded length and S their scored steps. torch is imported only in functions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from mshep_rl.models import Model, unwrapped

if TYPE_CHECKING:
    from torch import Tensor, device

    from mshep_rl.scoring.encoding import Encoded


class Batch(TypedDict):
    """The encoded solutions of one forward pass."""

    input_ids: Tensor
    """(B, T). The padding is on the right, where causal attention never sees it, so no attention mask is needed."""
    places: Tensor
    """(2, S): the row and the position at which each score is read."""
    step_tokens: Tensor
    """(3, tokens): the row, position and step of each token of a scored step, for a readout that `reads_step_text`."""
    label_ids: Tensor
    """The ids of the label tokens: good, bad and, with three classes, neutral."""


def collate(rows: Sequence[Encoded], label_ids: Sequence[int], device: device | None = None) -> Batch:
    """Returns the rows as one batch."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    def as_tensor(values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    padded = pad_sequence([torch.tensor(row.ids, dtype=torch.long) for row in rows], batch_first=True)
    places = [(index, position) for index, row in enumerate(rows) for position in row.positions]
    starts = [start for row in rows for start in row.starts]
    step_tokens = []
    for step, start in enumerate(starts):
        index, end = places[step]
        step_tokens += [(index, position, step) for position in range(start, end + 1)]
    return Batch(
        input_ids=padded.to(device),
        places=as_tensor(places).reshape(-1, 2).T,
        step_tokens=as_tensor(step_tokens).reshape(-1, 3).T,
        label_ids=as_tensor(label_ids),
    )


def label_logits(model: Model, batch: Batch, extra_head: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Returns the logits of the label tokens at each step (S, labels).

    The model's head is narrowed, not bypassed, so that DeepSpeed, DDP and LoRA still see an ordinary forward pass.
    `extra_head` gets the same hidden states, and its outputs follow the logits as further columns.
    """
    import torch

    from mshep_rl.models.packing import inputs_to_read

    head, ids = unwrapped(model).get_output_embeddings(), batch["label_ids"]
    inputs, places = inputs_to_read(model, batch["input_ids"], batch["places"])

    def narrowed(hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            bias = None if head.bias is None else head.bias[ids].float()
            at_steps = hidden[places[0], places[1]].float()
            logits = torch.nn.functional.linear(at_steps, head.weight[ids].float(), bias)
            return logits if extra_head is None else torch.cat([logits, extra_head(at_steps)], dim=-1)

    head.forward = narrowed
    try:
        outputs: Tensor = model(**inputs).logits
    finally:
        del head.forward
    return outputs


def step_log_probs(model: Model, batch: Batch) -> Tensor:
    """Returns the log-probability of each step's text and tag (S,)."""
    import torch

    from mshep_rl.models.packing import logits_at

    input_ids = batch["input_ids"]
    rows, positions, steps = batch["step_tokens"]
    logits, logit_rows = logits_at(model, input_ids, torch.stack([rows, positions - 1]))
    log_probs = logits.log_softmax(-1)[logit_rows, input_ids[rows, positions]]
    return log_probs.new_zeros(int(steps[-1]) + 1).index_add(0, steps, log_probs)


def class_probabilities(logits: Tensor) -> Tensor:
    """Returns the softmax of logits (S, classes) on the CPU, with NaN for a step whose logits are not all finite."""
    logits = logits.cpu()
    probabilities = logits.double().softmax(-1)  # In single precision, the best scores would all tie at 1.
    return probabilities.where(logits.isfinite().all(-1, keepdim=True), float("nan"))


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the paper's L_PRM or L_ORM: the cross-entropy, summed over the steps. Both arguments are (S, classes)."""
    import torch

    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
