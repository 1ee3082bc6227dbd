"""The likelihood readout: a step's score is the probability that the reward model gives to the step's own text.

Training raises that probability for good steps and lowers it for bad ones. The model starts out able to write steps,
so it learns from far fewer labels than one that must first learn to judge them. But two right wordings of a step
share one probability, so this suits only tasks whose steps have a fixed form.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mshep_rl.models import Model
from mshep_rl.scoring.forward import Batch, class_probabilities, cross_entropy, step_log_probs
from mshep_rl.scoring.readouts.interface import Readout

if TYPE_CHECKING:
    from torch import Tensor

_MARGIN = 1e-6
"""What is taken off a log-probability to keep it below 0, so that a bad step's loss is finite."""


class LikelihoodReadout(Readout):
    name = "likelihood"
    description = "A step's score is the product of the probabilities of its tokens and its tag's."
    reads_step_text = True

    def scores(self, model: Model, batch: Batch) -> Tensor:
        return class_probabilities(_logits(model, batch))[:, 0]

    def loss(self, model: Model, batch: Batch, targets: Tensor, usual_steps: float) -> Tensor:
        return cross_entropy(_logits(model, batch), targets) / usual_steps


def _logits(model: Model, batch: Batch) -> Tensor:
    """Returns ln p and ln(1 − p) for each step (S, 2), which stand where the logits of good and bad would."""
    import torch

    good = step_log_probs(model, batch) - _MARGIN
    bad = torch.log(-torch.expm1(good))
    return torch.stack([good, bad], dim=-1)
