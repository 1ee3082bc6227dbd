"""Settles the values that both a shaping config and OpenRLHF's flags can set, and remembers where each came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.shaping.advantages import needs_values
from mshep_rl.shaping.settings import GROUP_ESTIMATORS, Clock, Shaping, Whiten

FLAGS = {
    "kl.coef": "algo.kl.init_coef",
    "kl.placement": "algo.kl.use_loss",
    "kl.estimator": "algo.kl.estimator",
    "advantage.estimator": "algo.advantage.estimator",
    "advantage.gamma": "algo.advantage.gamma",
    "advantage.lambda": "algo.advantage.lambd",
    "advantage.whiten": "algo.advantage.no_std_norm",
}
"""OpenRLHF's flag for each key of a config that has one."""
_SWITCH_MEANS = {"kl.placement": "loss", "advantage.whiten": "center"}
"""For each key whose flag is a switch, the value that the switch stands for."""
_WHITENED_BY_OPENRLHF = ("gae", "reinforce", "reinforce_baseline")
_RATES_USED_BY = {"advantage.gamma": ("gae", "reinforce"), "advantage.lambda": ("gae",)}
PAPERS_KL_COEF = 0.04


@dataclass(frozen=True)
class Resolved:
    """A shaping config merged with OpenRLHF's flags. PPO reads every value that shapes a reward from here."""

    shaping: Shaping
    """The config, with no value left open."""
    sources: dict[str, str]
    """For each dotted key: `config`, `default`, a flag, or the reason that it was set aside."""
    warnings: list[str]

    @property
    def values(self) -> dict[str, Any]:
        """The values that shape a reward. `step.scores` only refuses a scorer."""
        values = config.flatten(self.shaping.model_dump(mode="json", by_alias=True, exclude={"step": {"scores"}}))
        if values["advantage.baseline"] is None:
            del values["advantage.baseline"]
        return values

    @property
    def estimator(self) -> str:
        return self.shaping.advantage.estimator or "gae"

    @property
    def gamma(self) -> float:
        return float(self.values["advantage.gamma"])

    @property
    def lambda_(self) -> float:
        return float(self.values["advantage.lambda"])

    @property
    def clock(self) -> Clock:
        return self.shaping.advantage.clock or "token"

    @property
    def whiten(self) -> Whiten:
        return self.shaping.advantage.whiten or "none"

    def to_flags(self) -> dict[str, Any]:
        """Returns the flags that make OpenRLHF use these values."""
        values = self.values
        if self.shaping.advantage.user_estimator:  # OpenRLHF then needs to know only whether there is a critic.
            values["advantage.estimator"] = "gae" if needs_values(self.estimator) else "reinforce"
        for key, meaning in _SWITCH_MEANS.items():
            values[key] = values[key] == meaning
        return {flag: values[key] for key, flag in FLAGS.items()}

    def table(self) -> dict[str, dict[str, Any]]:
        """Returns each key's value and its source."""
        return {key: {"value": value, "source": self.sources[key]} for key, value in self.values.items()}


def resolve(
    shaping: Shaping, flags: Mapping[str, object] | None = None, overrides: Mapping[str, object] | None = None
) -> Resolved:
    """Fills in each value that a config leaves open, from its flag or else from its default.

    Args:
        shaping: The config.
        flags: OpenRLHF's flags that the user gave. One that differs from the config's value is refused.
        overrides: Values that replace single ones of the config first, by their dotted keys.
    """
    if overrides:
        changed = config.override(shaping.as_written(), *overrides.items())
        shaping = config.validate(Shaping, changed, "--mshep.shaping.KEY")
    keys = _Keys(shaping, flags or {}, overrides or {})

    placement = keys.settle("kl.placement", "reward")
    keys.settle("kl.estimator", "k3" if placement == "loss" else "k1")
    coef_flag = FLAGS["kl.coef"]
    if placement != "none":
        keys.settle("kl.coef", PAPERS_KL_COEF)
    elif flags and flags.get(coef_flag):
        raise ConfigError(f"the shaping config sets kl.placement to none, but --{coef_flag} is {flags[coef_flag]}")
    else:
        keys.set("kl.coef", 0.0, source="kl.placement is none")

    estimator = keys.settle("advantage.estimator", "gae")
    keys.settle("advantage.clock", "token")
    if estimator in _WHITENED_BY_OPENRLHF:
        keys.settle("advantage.whiten", "full")
    else:  # OpenRLHF's flag alone does nothing under this estimator, but it would contradict `full`.
        keys.settle("advantage.whiten", "none", use_flag=shaping.advantage.whiten == "full")
    warnings = []
    for key, used_by in _RATES_USED_BY.items():
        rate = keys.settle(key, 1.0)
        if rate != 1 and estimator not in used_by and not shaping.advantage.user_estimator:
            warnings.append(f"{key} {rate} has no effect: the estimator {estimator} does not use it.")
            keys.set(key, 1.0, source=f"{estimator} does not use it")
    if shaping.steps_change_the_total and estimator in GROUP_ESTIMATORS and not shaping.advantage.baseline:
        keys.set("advantage.baseline", "total", source="default")

    settled = config.validate(Shaping, config.override({}, *keys.values.items()), "the shaping config, with the flags")
    return Resolved(settled, keys.sources, warnings + _likely_mistakes(settled))


class _Keys:
    """A config's values and their sources, by their dotted keys, while they are filled in."""

    def __init__(self, shaping: Shaping, flags: Mapping[str, object], overridden: Iterable[str]) -> None:
        self._flags = flags
        self.values = config.flatten(shaping.model_dump(mode="json", by_alias=True))
        written = config.flatten(shaping.as_written())
        self.sources = {key: "default" if written.get(key) is None else "config" for key in self.values}
        for override in overridden:
            for key in self.values:
                if f"{key}.".startswith(f"{override}.") or override.startswith(f"{key}."):
                    self.sources[key] = f"--mshep.shaping.{override}"

    def settle(self, key: str, default: object, *, use_flag: bool = True) -> object:
        """Returns the key's value, once it has taken its flag's, or else the default if the config gives none."""
        flag = FLAGS.get(key, "")
        if use_flag and flag in self._flags:
            given = _SWITCH_MEANS.get(key, self._flags[flag])
            if self.values[key] not in (None, given):
                verb = "means" if key in _SWITCH_MEANS else "is"
                raise ConfigError(
                    f"the shaping config sets {key} to {self.values[key]}, but --{flag} {verb} {given}: "
                    f"leave that flag out, or add --mshep.shaping.{key} {given}"
                )
            self.set(key, given, source=f"--{flag}")
        elif self.values[key] is None:
            self.values[key] = default
        return self.values[key]

    def set(self, key: str, value: object, source: str) -> None:
        self.values[key] = value
        self.sources[key] = source


def _likely_mistakes(shaping: Shaping) -> list[str]:
    warnings = []
    if shaping.advantage.baseline and not shaping.baseline:
        warnings.append(
            f"advantage.baseline has no effect: it is for step rewards under {', '.join(GROUP_ESTIMATORS)}, "
            "and blame needs none."
        )
    if shaping.terminal.no_answer > 0:
        warnings.append("terminal.no_answer is added to the reward, so a positive one rewards not answering.")
    if shaping.baseline == "pooled" and abs(shaping.step.weight) != 1:
        warnings.append(
            "group_norm z-scores the step rewards apart from the terminal ones, so only the sign of step.weight counts."
        )
    if shaping.needs_prm:
        for transform in shaping.step.transforms:
            warnings += transform.warnings(shaping)
    return warnings
