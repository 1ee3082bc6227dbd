"""BetaPRM (arXiv 2605.15529): a step's value has a Beta distribution, with mean μ and concentration κ.

μ is the usual score of the label tokens. κ comes from one more linear unit, which is saved among the model's weights.
Training selects this readout by `prm.labels=beta`, and a saved model by having an `encoding.caution`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import NonNegativeFloat

from mshep_rl.config import Config
from mshep_rl.errors import ConfigError
from mshep_rl.models import Model, saved_file
from mshep_rl.records import Solution
from mshep_rl.scoring.forward import Batch, label_logits
from mshep_rl.scoring.readouts.interface import LabelKind, Readout, Target, target_error

if TYPE_CHECKING:
    from torch import Tensor, nn

    from mshep_rl.scoring.card import Kind
    from mshep_rl.scoring.encoding import Encoding

_LEAST_CONCENTRATION = 1e-3
_FIRST_CONCENTRATION = 4.0
_OVERCONFIDENCE_PENALTY = 0.05
_LEARNING_RATE_FACTOR = 10
"""Under Adam, a unit whose output is multiplied by this learns as it would at that many times the learning rate."""
_MARGIN = 1e-6
"""How far the loss keeps μ from 0 and 1."""


class BetaSettings(Config):
    caution: NonNegativeFloat | None = None
    """For `labels: beta`: the standard deviations that are taken off a step's mean. None trains with 0.5."""


def _count_targets(solution: Solution) -> list[Target]:
    """Returns each step's hits and misses.

    A label with no rollouts of its own counts as one. So does the right solution behind a good label with no hit.
    """
    if solution.hits is None or solution.rollouts is None:
        raise target_error(
            solution, "has no `hits` and `rollouts`, which labels=beta needs and Monte-Carlo labels have"
        )
    targets: list[Target] = []
    for hits, rollouts, good in zip(solution.hits, solution.rollouts, solution.labels or [], strict=True):
        if not 0 <= hits <= rollouts:
            raise target_error(solution, "has `hits` outside 0 to its `rollouts`")
        misses = rollouts - hits
        targets.append((float(max(hits, 1)), float(misses)) if good else (float(hits), float(max(misses, 1))))
    return targets


class BetaReadout(Readout):
    name = None
    description = (
        "The softmax over the label tokens at a tag's last token is the mean of a Beta distribution. "
        "`mshep` takes `caution` of its standard deviations off, which gives the score."
    )
    settings_class = BetaSettings
    label_kinds = (LabelKind("beta", _count_targets, encoding_defaults={"caution": 0.5}, needs_counts=True),)

    _head: nn.ModuleDict
    """The unit that gives κ. Its weights are saved as `concentration.unit.weight` and `concentration.unit.bias`."""

    @classmethod
    def is_selected(cls, encoding: Encoding) -> bool:
        return encoding.caution is not None

    def check(self, kind: Kind) -> None:
        if self.encoding.readout != "labels" or self.encoding.neutral:
            raise ValueError("labels=beta and encoding.caution need encoding.readout=labels, with two classes")

    def why_not_exportable(self) -> str | None:
        if not self.encoding.caution:
            return None
        return "labels=beta needs a second head for its caution. To export the plain mean, set its card's caution to 0"

    def scores(self, model: Model, batch: Batch) -> Tensor:
        outputs = label_logits(model, batch, self._concentration).cpu()
        return cautious_scores(outputs, self.encoding.caution).where(outputs.isfinite().all(-1), math.nan)

    def loss(self, model: Model, batch: Batch, targets: Tensor, usual_steps: float) -> Tensor:
        return count_loss(label_logits(model, batch, self._concentration), targets) / usual_steps

    def begin_training(self, model: Model, load_base: Callable[[], Model]) -> None:
        self._head = _new_head(model)
        model.concentration = self._head

    def load(self, model: Model, weights: str, load_model: Callable[[Path], Model]) -> None:
        head = _new_head(model)
        for name, tensor in head.state_dict().items():
            tensor.copy_(_saved_tensor(weights, f"concentration.{name}"))
        self._head = head.to(model.device)

    def _concentration(self, hidden: Tensor) -> Tensor:
        """Maps hidden states (S, size) to κ (S, 1)."""
        from torch.nn.functional import layer_norm, softplus

        unit = cast("nn.Linear", self._head["unit"])
        normed = layer_norm(hidden.float(), hidden.shape[-1:])
        start = math.log(math.expm1(_FIRST_CONCENTRATION - _LEAST_CONCENTRATION))
        change = _LEARNING_RATE_FACTOR * unit(normed.to(unit.weight.dtype)).float()
        return softplus(start + change) + _LEAST_CONCENTRATION


def cautious_scores(outputs: Tensor, caution: float) -> Tensor:
    """Returns μ − caution · σ, or 0 if that is less. `outputs` (S, 3) holds the two labels' logits and κ."""
    mean, concentration = _mean(outputs), outputs[:, 2]
    deviation = (mean * (1 - mean) / (concentration + 1)).sqrt()
    return (mean - caution * deviation).clamp(min=0)


def count_loss(outputs: Tensor, counts: Tensor) -> Tensor:
    """Returns the loss, summed over the steps. `counts` (S, 2) holds their hits and misses."""
    mean = _MARGIN + (1 - 2 * _MARGIN) * _mean(outputs)
    concentration = outputs[:, 2].double()
    hits, misses = counts.double().T
    overconfidence = (mean.detach() - hits / (hits + misses)).abs() * concentration
    losses = negative_log_likelihood(mean, concentration, hits, misses) + _OVERCONFIDENCE_PENALTY * overconfidence
    return losses.sum().float()


def negative_log_likelihood(mean: Tensor, concentration: Tensor, hits: Tensor, misses: Tensor) -> Tensor:
    """Returns −ln P(hits) under the beta-binomial distribution. Stopping early changes it only by a constant."""
    a, b = mean * concentration, (1 - mean) * concentration
    log_choose = (hits + misses + 1).lgamma() - (hits + 1).lgamma() - (misses + 1).lgamma()
    return _log_beta(a, b) - _log_beta(hits + a, misses + b) - log_choose


def _mean(outputs: Tensor) -> Tensor:
    return outputs[:, :2].double().softmax(-1)[:, 0]


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _new_head(model: Model) -> nn.ModuleDict:
    from torch import nn

    unit = nn.Linear(model.get_output_embeddings().in_features, 1)
    for weights in unit.parameters():
        nn.init.zeros_(weights)
    return nn.ModuleDict({"unit": unit})


def _saved_tensor(weights: str, key: str) -> Tensor:
    from safetensors import safe_open

    index = saved_file(weights, "model.safetensors.index.json")
    shards = json.loads(index.read_bytes())["weight_map"] if index else {}
    path = saved_file(weights, shards.get(key, "model.safetensors"))
    if path:
        with safe_open(path, "pt") as file:
            if key in file.keys():  # noqa: SIM118
                return file.get_tensor(key)
    raise ConfigError(f"{weights} has no weights for {key}, which encoding.caution needs")
