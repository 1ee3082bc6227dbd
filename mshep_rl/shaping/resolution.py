"""Settles the values that both a shaping config and OpenRLHF's flags can set, and remembers where each came from."""

from collections.abc import Mapping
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
    shaping: Shaping, flags: Mapping[str, Any] | None = None, overrides: Mapping[str, Any] | None = None
) -> Resolved:
    """Fills in each value that a config leaves open, from its flag or else from its default.

    Args:
        shaping: The config.
        flags: OpenRLHF's flags that the user gave. One that differs from the config's value is refused.
        overrides: Values that replace single ones of the config first, by their dotted keys.
    """
    resolver = _Resolver(shaping, flags or {}, overrides or {})
    resolver.settle_kl()
    resolver.settle_advantage()
    return resolver.result()


class _Resolver:
    """Holds a config's values by their dotted keys while they are filled in."""

    def __init__(self, shaping: Shaping, flags: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
        if overrides:
            changed = config.override(shaping.as_written(), *overrides.items())
            shaping = config.validate(Shaping, changed, "--mshep.shaping.KEY")
        self.shaping = shaping
        self.flags = flags
        self.values = config.flatten(shaping.model_dump(mode="json", by_alias=True))
        self.warnings: list[str] = []
        written = config.flatten(shaping.as_written())
        self.sources = {key: "default" if written.get(key) is None else "config" for key in self.values}
        for override in overrides:
            for key in self.values:
                if f"{key}.".startswith(f"{override}.") or override.startswith(f"{key}."):
                    self.sources[key] = f"--mshep.shaping.{override}"

    def settle_kl(self) -> None:
        placement = self._settle("kl.placement", "reward")
        self._settle("kl.estimator", "k3" if placement == "loss" else "k1")
        if placement != "none":
            self._settle("kl.coef", PAPERS_KL_COEF)
            return
        flag = FLAGS["kl.coef"]
        if self.flags.get(flag):
            raise ConfigError(f"the shaping config sets kl.placement to none, but --{flag} is {self.flags[flag]}")
        self._set("kl.coef", 0.0, source="kl.placement is none")

    def settle_advantage(self) -> None:
        estimator = self._settle("advantage.estimator", "gae")
        self._settle("advantage.clock", "token")
        if estimator in _WHITENED_BY_OPENRLHF:
            self._settle("advantage.whiten", "full")
        else:  # OpenRLHF's flag alone does nothing under this estimator, but it would contradict `full`.
            self._settle("advantage.whiten", "none", use_flag=self.values["advantage.whiten"] == "full")
        for key, used_by in _RATES_USED_BY.items():
            rate = self._settle(key, 1.0)
            if rate != 1 and estimator not in used_by and not self.shaping.advantage.user_estimator:
                self.warnings.append(f"{key} {rate} has no effect: the estimator {estimator} does not use it.")
                self._set(key, 1.0, source=f"{estimator} does not use it")
        if (
            self.shaping.steps_change_the_total
            and estimator in GROUP_ESTIMATORS
            and not self.shaping.advantage.baseline
        ):
            self._set("advantage.baseline", "total", source="default")

    def result(self) -> Resolved:
        tree: dict[str, Any] = {}
        for key, value in self.values.items():
            config.assign(tree, key, value)
        settled = config.validate(Shaping, tree, "the shaping config, with the flags")
        return Resolved(settled, self.sources, self.warnings + _likely_mistakes(settled))

    def _settle(self, key: str, default: object, *, use_flag: bool = True) -> object:
        """Returns the key's value, once it has taken its flag's, or else the default if the config gives none."""
        flag = FLAGS.get(key, "")
        if use_flag and flag in self.flags:
            given = _SWITCH_MEANS.get(key, self.flags[flag])
            if self.values[key] not in (None, given):
                verb = "means" if key in _SWITCH_MEANS else "is"
                raise ConfigError(
                    f"the shaping config sets {key} to {self.values[key]}, but --{flag} {verb} {given}: "
                    f"leave that flag out, or add --mshep.shaping.{key} {given}"
                )
            self._set(key, given, source=f"--{flag}")
        elif self.values[key] is None:
            self.values[key] = default
        return self.values[key]

    def _set(self, key: str, value: object, source: str) -> None:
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
