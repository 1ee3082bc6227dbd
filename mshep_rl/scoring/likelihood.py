"""The readout `likelihood`: a step's score is the probability that the reward model gives to the step's own text.

Training raises that probability for good steps and lowers it for bad ones. The model starts out able to write steps,
so it learns from far fewer labels than one that must first learn to judge them. But two right wordings of a step
share one probability, so this suits only tasks whose steps have a fixed form.
"""

from collections.abc import Sequence
from typing import Any

import torch

from mshep_rl.models.packing import logits_at
from mshep_rl.scoring.encoding import Encoded

_MARGIN = 1e-6
"""Keeps a probability below 1, so that a bad step's loss is finite."""


def step_tokens(rows: Sequence[Encoded]) -> torch.Tensor:
    """Returns (3, tokens): for each token of a scored step, its row, its position, and the step's index in all."""
    spans = [(index, *span) for index, row in enumerate(rows) for span in zip(row.starts, row.positions, strict=True)]
    tokens = [(row, place, step) for step, (row, start, end) in enumerate(spans) for place in range(start, end + 1)]
    return torch.tensor(tokens).T


def step_log_probs(model: Any, input_ids: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Returns the log-probability of each step's text and tag (S,)."""
    rows, positions, steps = tokens
    logits, logit_rows = logits_at(model, input_ids, torch.stack([rows, positions - 1]))
    log_probs = logits.log_softmax(-1)[logit_rows, input_ids[rows, positions]]
    return log_probs.new_zeros(int(steps[-1]) + 1).index_add(0, steps, log_probs)


def likelihood_logits(model: Any, input_ids: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Returns ln p and ln(1 − p) for each step (S, 2), which stand where the logits of good and bad would."""
    good = step_log_probs(model, input_ids, tokens) - _MARGIN
    return torch.stack([good, torch.log(-torch.expm1(good))], dim=-1)
