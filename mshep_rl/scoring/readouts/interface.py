"""The interface of a readout, and the kinds of label that most readouts train on.

Configs are built from the readouts, so a readout's file imports torch only inside its functions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from mshep_rl.config import Config
from mshep_rl.errors import DataError
from mshep_rl.models import Model, Tokenizer
from mshep_rl.records import Solution
from mshep_rl.scoring.forward import Batch
from mshep_rl.shaping.settings import ScoreKind

if TYPE_CHECKING:
    from torch import Tensor

    from mshep_rl.scoring.card import Kind
    from mshep_rl.scoring.encoding import Encoding

Target = tuple[float, ...]
"""What the loss is given for one step. For most kinds of label, it is the probabilities of good and of bad."""


@dataclass(frozen=True)
class LabelKind:
    """A way to turn a labelled solution into targets."""

    name: str
    """Its value of `prm.labels`."""
    targets: Callable[[Solution], list[Target]]
    """Returns a target for each step of a solution that has `labels`."""
    encoding_defaults: Mapping[str, object] = field(default_factory=dict)
    """The keys of `encoding` that only this kind may set, with the values that training gives them if they are None."""
    needs_counts: bool = False
    """Whether it reads the hits and rollouts that only Monte-Carlo labelling records."""


def target_error(solution: Solution, reason: str) -> DataError:
    """Returns the error for a solution that gives no targets."""
    return DataError(f"a solution to problem {solution.id} {reason}")


def _hard_targets(solution: Solution) -> list[Target]:
    return [(float(label), float(not label)) for label in solution.labels or []]


def _soft_targets(solution: Solution) -> list[Target]:
    if solution.soft_labels is None or {"early", "inferred"} & set(solution.sources or []):
        raise target_error(
            solution,
            "has no `soft_labels` from all N completions: only strategy=paper gives them, "
            "since a count that stopped at its first hit is not a soft label",
        )
    if not all(0 <= share <= 1 for share in solution.soft_labels):
        raise target_error(solution, "has `soft_labels` outside 0 to 1")
    return [(share, 1 - share) for share in solution.soft_labels]


HARD_LABELS = LabelKind("hard", _hard_targets)
SOFT_LABELS = LabelKind("soft", _soft_targets)


class Readout(ABC):
    """A readout needs a `name`, a `description`, `scores` and `loss`. All that follows those is optional.

    One instance serves one model, and holds any weights that it needs beside that model's.
    """

    name: ClassVar[str | None]
    """Its value of `encoding.readout`. A readout with None overrides `is_selected`."""
    description: ClassVar[str]
    """How a score is computed, for the README of a trained model."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    @abstractmethod
    def scores(self, model: Model, batch: Batch) -> Tensor:
        """Returns the score of each step (S,). A score that is not finite is reported as an error."""

    @abstractmethod
    def loss(self, model: Model, batch: Batch, targets: Tensor, usual_steps: float) -> Tensor:
        """Returns the mean loss of one forward pass. `targets` has a row for each step.

        `usual_steps` is how many steps a batch of this many solutions has on average. A sum that is divided by it
        gives every step one weight, however the examples are split among passes and ranks.
        """

    # For a readout with other settings, labels or scores than usual

    settings_class: ClassVar[type[Config] | None] = None
    """Its own settings, each with a default and a docstring. They become keys of `self.encoding`."""
    label_kinds: ClassVar[tuple[LabelKind, ...]] = (HARD_LABELS, SOFT_LABELS)
    learns_from_outcomes: ClassVar[bool] = False
    """Whether every step's target is the solution's outcome, so that it needs no step labels."""
    score_kind: ClassVar[ScoreKind] = "probabilities"
    """What its scores are, which decides the shapings that suit them. Log-ratios rank a solution by their sum."""
    reads_step_text: ClassVar[bool] = False
    """Whether it calls `step_log_probs`, and so needs a batch's `step_tokens`."""

    @classmethod
    def is_selected(cls, encoding: Encoding) -> bool:
        return encoding.readout == cls.name

    def check(self, kind: Kind) -> None:
        """Raises a `ValueError` if a model of this kind cannot have its encoding."""
        if kind == "orm" or self.encoding.neutral:
            raise ValueError(f"encoding.readout={self.name} is for a PRM with two classes")

    def warnings(self) -> list[str]:
        """Returns the likely mistakes in its settings. Each is logged once, when a training starts."""
        return []

    def why_not_exportable(self) -> str | None:
        """Returns why a token classifier with two labels cannot give its scores, or None if one can."""
        return f"the readout `{self.name}` does not read two label tokens. {self.description.removesuffix('.')}"

    # For a readout with weights of its own

    saves_more_models: ClassVar[bool] = False
    """Whether `save` writes further models into subfolders, which then count in the scorer's digest."""

    def begin_training(self, model: Model, load_base: Callable[[], Model]) -> None:  # noqa: B027
        """Makes its weights. A module set on `model` is trained and saved with it. `load_base` gives a frozen copy."""

    def save(self, folder: Path, tokenizer: Tokenizer) -> None:  # noqa: B027
        """Saves those of its weights that are not among the model's."""

    def load(self, model: Model, weights: str, load_model: Callable[[Path], Model]) -> None:  # noqa: B027
        """Loads its weights for scoring. `weights` is the folder or the hub name that `model` came from."""
