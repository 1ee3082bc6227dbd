"""The implicit PRM (Yuan et al., arXiv 2412.01981), which learns from outcomes alone.

A step's score is β ln π(step) / π_ref(step), where π is trained and π_ref stays the model that it started from. The
scores of a solution are trained to add up to the log-odds that its answer is right.
"""

from typing import Any

import torch

from mshep_rl.scoring.likelihood import step_log_probs

REFERENCE_FOLDER = "reference"
"""Inside the reward model's folder: the weights of π_ref."""


def step_scores(model: Any, reference: Any, beta: float, input_ids: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Returns (S,). `tokens` is as `step_tokens` gives it."""
    with torch.no_grad():
        before = step_log_probs(reference, input_ids, tokens)
    return beta * (step_log_probs(model, input_ids, tokens) - before)


def loss(scores: torch.Tensor, rows: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Returns the mean cross-entropy of the outcomes. Each step has its solution's row, and its outcome as 1 or 0."""
    count = int(rows[-1]) + 1
    log_odds = scores.new_zeros(count).index_add(0, rows, scores)
    outcomes = scores.new_zeros(count).index_put((rows,), right.to(scores.dtype))
    return torch.nn.functional.binary_cross_entropy_with_logits(log_odds, outcomes)
