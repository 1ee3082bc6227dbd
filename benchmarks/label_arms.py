"""The ways of labelling that `benchmarks.labeling` compares."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Arm:
    """One way of labelling, and of training a PRM on those labels."""

    label: dict[str, Any] | None
    """Keys under the recipe's `label`. None labels nothing."""
    prm: dict[str, Any] = field(default_factory=dict)
    """Keys under the recipe's `prm`."""
    guide: Literal["policy", "prm"] | None = None
    """What scores the steps first: the policy's own probabilities, or a PRM from the first quarter of the labels."""

    def recipe_keys(self) -> list[tuple[str, Any]]:
        """Returns the overrides of the run's recipe. The shaping is `outcome`, since that suits any PRM."""
        keys = [(f"label.{key}", value) for key, value in (_PLAIN | (self.label or {})).items()]
        keys += [(f"prm.{key}", value) for key, value in self.prm.items()]
        return [*keys, ("ppo.shaping", "outcome")]


_PLAIN: dict[str, Any] = {"method": "monte_carlo", "share": None, "check_share": 0, "adaptive": {}}
"""Every arm starts from these, whatever the run's recipe says."""
_ADAPTIVE = {"strategy": "adaptive"}
_CAUTIOUS = _ADAPTIVE | {"adaptive.error_rate": 0.1, "adaptive.keep_rollouts": 0}


ARMS = {
    "paper": Arm({"strategy": "paper"}),
    "exact": Arm({"strategy": "exact"}),
    "exact-shared": Arm({"strategy": "exact", "share": True}),
    "fast": Arm({"strategy": "fast"}),
    "fast-unshared": Arm({"strategy": "fast", "share": False}),
    "fast-checking": Arm({"strategy": "fast", "check_share": 1.0}),
    "adaptive": Arm(_ADAPTIVE),
    "adaptive-cautious": Arm(_CAUTIOUS),
    "adaptive-unskipped": Arm(_CAUTIOUS | {"adaptive.skip_unsolved": False}),
    "adaptive-by-policy": Arm(_CAUTIOUS, guide="policy"),
    "adaptive-by-prm": Arm(_CAUTIOUS, guide="prm"),
    "implicit": Arm(None, {"encoding.readout": "implicit"}),
    "beta": Arm(_CAUTIOUS, {"labels": "beta"}),
    "beta-no-caution": Arm(_CAUTIOUS, {"labels": "beta", "encoding.caution": 0}),
    "outcome": Arm({"method": "outcome"}),
    "oracle": Arm({"method": "oracle"}),
    "rule": Arm({"method": "rule"}),
    "nli": Arm({"method": "nli"}),
    "judge": Arm({"method": "judge"}),
    "consensus": Arm(_CAUTIOUS | {"method": "consensus", "consensus": ["monte_carlo", "rule"]}),
    "rest_mcts": Arm(
        {"method": "rest_mcts", "drop_unsolved": True},
        {"labels": "soft", "until_first_bad": False, "encoding.pooling": "last"},
    ),
}
