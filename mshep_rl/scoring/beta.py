"""BetaPRM (arXiv 2605.15529): a step's value has a Beta distribution, with mean μ and concentration κ.

μ is the usual score of the label tokens. κ comes from one more unit, which is saved among the model's weights.
"""

import json
import math
from typing import Any

import torch
from safetensors import safe_open

from mshep_rl.errors import ConfigError
from mshep_rl.models import saved_file

LEAST_CONCENTRATION, FIRST_CONCENTRATION = 1e-3, 4.0
PENALTY = 0.05
_SPEED = 10
"""Under Adam, weights that are multiplied by this learn as they would at so many times the learning rate."""
_MARGIN = 1e-6


class Concentration(torch.nn.Module):
    """Maps hidden states (S, size) to κ (S, 1). A model holds it as its attribute `concentration`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.unit = torch.nn.Linear(model.get_output_embeddings().in_features, 1)
        for weights in self.unit.parameters():
            torch.nn.init.zeros_(weights)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        normed = torch.nn.functional.layer_norm(hidden.float(), hidden.shape[-1:])
        start = math.log(math.expm1(FIRST_CONCENTRATION - LEAST_CONCENTRATION))
        change = _SPEED * self.unit(normed.to(self.unit.weight.dtype)).float()
        return torch.nn.functional.softplus(start + change) + LEAST_CONCENTRATION


def load_concentration(model: Any, weights: str) -> Concentration:
    head, index = Concentration(model), saved_file(weights, "model.safetensors.index.json")
    shards = json.loads(index.read_bytes())["weight_map"] if index else {}
    for name, tensor in head.state_dict().items():
        key = f"concentration.{name}"
        path = saved_file(weights, shards.get(key, "model.safetensors"))
        file: Any = path and safe_open(path, "pt")
        if not file or key not in file.keys():  # noqa: SIM118
            raise ConfigError(f"{weights} has no weights for {key}, which encoding.caution needs")
        tensor.copy_(file.get_tensor(key))
    return head.to(model.device)


def negative_log_likelihood(
    mean: torch.Tensor, concentration: torch.Tensor, hits: torch.Tensor, misses: torch.Tensor
) -> torch.Tensor:
    """That of the beta-binomial distribution. A rule for stopping early changes it only by a constant."""
    a, b = mean * concentration, (1 - mean) * concentration
    log_choose = torch.lgamma(hits + misses + 1) - torch.lgamma(hits + 1) - torch.lgamma(misses + 1)
    return _log_beta(a, b) - _log_beta(hits + a, misses + b) - log_choose


def loss(outputs: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Sums over the steps. `outputs` (S, 3) holds the two labels' logits and κ, and `counts` (S, 2) hits and misses."""
    mean, concentration = _mean(outputs), outputs[:, 2].double()
    hits, misses = counts.double().T
    overconfidence = (mean.detach() - hits / (hits + misses)).abs() * concentration
    return (negative_log_likelihood(mean, concentration, hits, misses) + PENALTY * overconfidence).sum().float()


def cautious_scores(outputs: torch.Tensor, caution: float) -> torch.Tensor:
    """Returns μ − caution · σ, or 0 if that is less."""
    mean = outputs[:, :2].double().softmax(-1)[:, 0]
    deviation = (mean * (1 - mean) / (outputs[:, 2] + 1)).sqrt()
    return (mean - caution * deviation).clamp(min=0)


def _mean(outputs: torch.Tensor) -> torch.Tensor:
    return _MARGIN + (1 - 2 * _MARGIN) * outputs[:, :2].double().softmax(-1)[:, 0]


def _log_beta(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.lgamma(a) + torch.lgamma(b) - torch.lgamma(a + b)
