"""The paper's readout: a step's score is the softmax over the label tokens, at the last token of the step's tag."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mshep_rl.models import Model
from mshep_rl.records import Solution
from mshep_rl.scoring.forward import Batch, class_probabilities, cross_entropy, label_logits
from mshep_rl.scoring.readouts.interface import HARD_LABELS, SOFT_LABELS, LabelKind, Readout, Target, target_error

if TYPE_CHECKING:
    from torch import Tensor

    from mshep_rl.scoring.card import Kind

_TARGETS_BY_RATING: dict[int, Target] = {1: (1.0, 0.0, 0.0), -1: (0.0, 1.0, 0.0), 0: (0.0, 0.0, 1.0)}
"""The probabilities of good, bad and neutral for each of PRM800K's ratings."""


def _rating_targets(solution: Solution) -> list[Target]:
    if solution.ratings is None:
        raise target_error(solution, "has no `ratings` of -1, 0 or 1, which labels=three needs and PRM800K has")
    return [_TARGETS_BY_RATING[rating] for rating in solution.ratings]


class LabelsReadout(Readout):
    name = "labels"
    description = "A score is the softmax over the label tokens at a tag's last token."
    label_kinds = (HARD_LABELS, SOFT_LABELS, LabelKind("three", _rating_targets, encoding_defaults={"neutral": "="}))

    def check(self, kind: Kind) -> None:
        """Refuses nothing, since label tokens serve a PRM or an ORM, with two classes or three."""

    def why_not_exportable(self) -> str | None:
        return "its scores are a softmax over three classes, which no two can give" if self.encoding.neutral else None

    def scores(self, model: Model, batch: Batch) -> Tensor:
        probabilities = class_probabilities(label_logits(model, batch))
        good, bad = probabilities[:, 0], probabilities[:, 1]
        return 1 - bad if self.encoding.neutral and self.encoding.neutral_is_good else good

    def loss(self, model: Model, batch: Batch, targets: Tensor, usual_steps: float) -> Tensor:
        return cross_entropy(label_logits(model, batch), targets) / usual_steps
