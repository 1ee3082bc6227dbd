"""Settles the values that both a shaping config and OpenRLHF's flags can set, and remembers where each came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.shaping.settings import GROUP_ESTIMATORS, Clock, Shaping, Whiten
from mshep_rl.shaping.user_estimator import needs_values

FLAGS = {
    "kl.coef": "algo.kl.init_coef",
    "kl.placement": "algo.kl.use_loss",
    "kl.estimator": "algo.kl.estimator",
    "advantage.estimator": "algo.advantage.estimator",
    "advantage.gamma": "algo.advantage.gamma",
    "advantage.lambda": "algo.advantage.lambd",
    "advantage.whiten": "algo.advantage.no_std_norm",
}
_SWITCH_MEANS = {"kl.placement": "loss", "advantage.whiten": "center"}
_WHITENED_BY_STOCK = ("gae", "reinforce", "reinforce_baseline")
PAPERS_KL_COEF = 0.04


@dataclass(frozen=True)
class Resolved:
    shaping: Shaping
    """With no value left open."""
    sources: dict[str, str]
    """For each dotted key: `config`, `default`, a flag, or the reason that it was set aside."""
    warnings: list[str]

    @property
    def values(self) -> dict[str, Any]:
        """The values that shape a reward. `step.scores` only refuses a scorer."""
        values = _flat(self.shaping, exclude={"step": {"scores"}})
        if values["advantage.baseline"] is None:
            del values["advantage.baseline"]
        return values

    @property
    def clock(self) -> Clock:
        return self.shaping.advantage.clock or "token"

    @property
    def whiten(self) -> Whiten:
        return self.shaping.advantage.whiten or "none"

    def to_flags(self) -> dict[str, Any]:
        values = self.values
        if name := self.shaping.advantage.user_estimator:  # To OpenRLHF, this says whether there is a critic.
            values["advantage.estimator"] = "gae" if needs_values(name) else "reinforce"
        return {
            flag: values[key] == _SWITCH_MEANS[key] if key in _SWITCH_MEANS else values[key]
            for key, flag in FLAGS.items()
        }

    def table(self) -> dict[str, dict[str, Any]]:
        return {key: {"value": value, "source": self.sources[key]} for key, value in self.values.items()}


def resolve(
    shaping: Shaping, flags: Mapping[str, Any] | None = None, overrides: Mapping[str, Any] | None = None
) -> Resolved:
    """`flags` are those given explicitly. A flag or a key beats the default, and two that differ are refused.

    `overrides` replace single values of the config first, by their dotted keys.
    """
    if overrides:
        changed = config.override(shaping.as_written(), *overrides.items())
        shaping = config.validate(Shaping, changed, "--mshep.shaping.KEY")
    flags, values, warnings = flags or {}, _flat(shaping), []
    written = _flat(shaping, exclude_unset=True)
    sources = {key: "default" if written.get(key) is None else "config" for key in values}
    for override in overrides or ():
        for key in values:
            if f"{key}.".startswith(f"{override}.") or override.startswith(f"{key}."):
                sources[key] = f"--mshep.shaping.{override}"

    def settle(key: str, default: Any, use_flag: bool = True) -> Any:
        if use_flag and (flag := FLAGS.get(key, "")) in flags:
            given = _SWITCH_MEANS.get(key, flags[flag])
            if values[key] not in (None, given):
                verb = "means" if key in _SWITCH_MEANS else "is"
                raise ConfigError(
                    f"the shaping config sets {key} to {values[key]}, but --{flag} {verb} {given}: "
                    f"leave that flag out, or add --mshep.shaping.{key} {given}"
                )
            values[key], sources[key] = given, f"--{flag}"
        elif values[key] is None:
            values[key] = default
        return values[key]

    placement = settle("kl.placement", "reward")
    settle("kl.estimator", "k3" if placement == "loss" else "k1")
    if placement == "none":
        if coef := flags.get(FLAGS["kl.coef"]):
            raise ConfigError(f"the shaping config sets kl.placement to none, but --{FLAGS['kl.coef']} is {coef}")
        values["kl.coef"], sources["kl.coef"] = 0.0, "kl.placement is none"
    else:
        settle("kl.coef", PAPERS_KL_COEF)

    estimator = settle("advantage.estimator", "gae")
    settle("advantage.clock", "token")
    whitened = estimator in _WHITENED_BY_STOCK  # Where stock does not whiten, its flag alone does nothing.
    settle("advantage.whiten", "full" if whitened else "none", whitened or values["advantage.whiten"] == "full")
    for key, users in (("advantage.gamma", ("gae", "reinforce")), ("advantage.lambda", ("gae",))):
        if settle(key, 1.0) != 1 and estimator not in (*users, shaping.advantage.user_estimator):
            warnings.append(f"{key} {values[key]} has no effect: the estimator {estimator} does not use it.")
            values[key], sources[key] = 1.0, f"{estimator} does not use it"

    if shaping.steps_change_the_total and estimator in GROUP_ESTIMATORS and not shaping.advantage.baseline:
        values["advantage.baseline"] = "total"
        sources["advantage.baseline"] = "default"

    tree: dict[str, Any] = {}
    for key, value in values.items():
        config.assign(tree, key, value)
    settled = config.validate(Shaping, tree, "the shaping config, with the flags")
    return Resolved(settled, sources, warnings + _likely_mistakes(settled))


def _likely_mistakes(shaping: Shaping) -> list[str]:
    names = [transform.type for transform in shaping.step.transforms] if shaping.needs_prm else []
    z_scored = shaping.baseline == "pooled"
    before_log = set(names[: names.index("log")] if "log" in names else ())
    notes = {
        f"advantage.baseline has no effect: it is for step rewards under {', '.join(GROUP_ESTIMATORS)}, "
        "and blame needs none.": shaping.advantage.baseline and not shaping.baseline,
        "refund gives no step any credit without discounting: it needs gae with advantage.lambda below 1.": (
            names[-1:] == ["refund"] and shaping.advantage.gamma == shaping.advantage.lambda_ == 1
        ),
        "terminal.no_answer is added to the reward, so a positive one pays for not answering.": (
            shaping.terminal.no_answer > 0
        ),
        "log follows a transform whose values can be 0 or less, and makes all of those −13.8.": (
            before_log & {"center", "threshold", "clip", "delta", "progress", "pool", "pav", "refund"}
        ),
        "group_norm z-scores the step rewards apart from the terminal ones, so only the sign of step.weight counts.": (
            z_scored and abs(shaping.step.weight) != 1
        ),
        "group_norm z-scores clip's zeros into positive rewards, so extra steps pay again: try the baseline total.": (
            z_scored and names[-1:] == ["clip"]
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _flat(shaping: Shaping, **options: Any) -> dict[str, Any]:
    return config.flatten(shaping.model_dump(mode="json", by_alias=True, **options))
