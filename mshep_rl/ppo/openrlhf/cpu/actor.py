"""OpenRLHF's `Actor.forward` (models/actor.py), with less work for the same log-probabilities.

Stock computes every padded token, and the whole vocabulary's logits at each. It needs only those of the responses.
"""

from typing import Any

import torch
from openrlhf.models import Actor

from mshep_rl.models import unwrapped
from mshep_rl.models.packing import can_pack, logits_at

stock_forward = Actor.forward


def forward(
    actor: Any, sequences: torch.Tensor, action_mask: Any = None, attention_mask: Any = None, **options: Any
) -> Any:
    """Returns the log-probabilities of the actions, and 0 elsewhere. Any other request goes to stock."""
    only_log_probs = action_mask is not None and not options.get("return_entropy")
    if not (only_log_probs and can_pack(unwrapped(actor.model)) and attention_mask[:, 0].all()):
        return stock_forward(actor, sequences, action_mask, attention_mask, **options)
    rows, columns = action_mask.nonzero(as_tuple=True)
    positions = columns + sequences.shape[1] - 1 - action_mask.shape[1]  # The mask covers the last predictions.
    logits, logit_rows = logits_at(actor.model, sequences, torch.stack([rows, positions]))
    taken = (logits / actor.temperature).log_softmax(-1)[logit_rows, sequences[rows, positions + 1]]
    log_probs = taken.new_zeros(action_mask.shape).index_put((rows, columns), taken)
    # The trainer reads the model's output only for the entropy, and for a mixture of experts' loss.
    return (log_probs, None) if options.get("return_output") else log_probs


def install() -> None:
    Actor.forward = forward
