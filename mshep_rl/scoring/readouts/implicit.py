"""The implicit PRM (Yuan et al., arXiv 2412.01981), which learns from outcomes alone.

A step's score is β ln π(step) / π_ref(step), where π is trained and π_ref stays the model that it started from. The
scores of a solution are trained to add up to the log-odds that its answer is right.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from mshep_rl.config import Config
from mshep_rl.models import Model, Tokenizer
from mshep_rl.scoring.forward import Batch, step_log_probs
from mshep_rl.scoring.readouts.interface import HARD_LABELS, Readout

if TYPE_CHECKING:
    from torch import Tensor

REFERENCE_FOLDER = "reference"
"""The subfolder of the reward model's folder that holds π_ref."""


class ImplicitSettings(Config):
    beta: PositiveFloat = 0.05
    """For the readout `implicit`: the factor on a step's log-ratio."""


class ImplicitReadout(Readout):
    name = "implicit"
    description = (
        "A step's score is `beta` times the log of its probability over that under the model in `reference/`. "
        "The scores add up to the log-odds that the answer is right."
    )
    settings_class = ImplicitSettings
    label_kinds = (HARD_LABELS,)
    learns_from_outcomes = True
    score_kind = "log_ratios"
    reads_step_text = True
    saves_more_models = True

    _reference: Model

    def scores(self, model: Model, batch: Batch) -> Tensor:
        import torch

        with torch.no_grad():
            reference_log_probs = step_log_probs(self._reference, batch)
        beta: float = self.encoding.beta
        return beta * (step_log_probs(model, batch) - reference_log_probs)

    def loss(self, model: Model, batch: Batch, targets: Tensor, usual_steps: float) -> Tensor:
        return outcome_loss(self.scores(model, batch), rows=batch["places"][0], right=targets[:, 0])

    def begin_training(self, model: Model, load_base: Callable[[], Model]) -> None:
        self._reference = load_base()

    def save(self, folder: Path, tokenizer: Tokenizer) -> None:
        self._reference.save_pretrained(folder / REFERENCE_FOLDER)
        tokenizer.save_pretrained(folder / REFERENCE_FOLDER)

    def load(self, model: Model, weights: str, load_model: Callable[[Path], Model]) -> None:
        if not Path(weights).is_dir():
            from huggingface_hub import snapshot_download

            weights = snapshot_download(weights, allow_patterns=f"{REFERENCE_FOLDER}/*")
        self._reference = load_model(Path(weights) / REFERENCE_FOLDER)


def outcome_loss(scores: Tensor, rows: Tensor, right: Tensor) -> Tensor:
    """Returns the mean cross-entropy of the solutions' outcomes.

    Each argument is (S,): a step's score, its solution's row, and that solution's outcome as 1 or 0.
    """
    import torch

    solutions = int(rows[-1]) + 1
    log_odds = scores.new_zeros(solutions).index_add(0, rows, scores)
    outcomes = scores.new_zeros(solutions).index_put((rows,), right.to(scores.dtype))
    return torch.nn.functional.binary_cross_entropy_with_logits(log_odds, outcomes)
