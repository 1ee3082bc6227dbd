"""What the launcher's flags settle: OpenRLHF's own flags, and the settings of the rewards."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from mshep_rl.config import RawConfig
from mshep_rl.models import CpuDtype
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.rollout import MONTE_CARLO, RolloutSettings
from mshep_rl.runtime import credentials
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import is_function
from mshep_rl.shaping import Resolved


class _ServedDigests(TypedDict, total=False):
    served: dict[Kind, str]
    """The digest of each served scorer. It is absent if none is served, and in an earlier release's files."""


class SavedRewards(_ServedDigests):
    """The content of rewards.json. Checkpoints pickle it too, so it must hold only built-in types."""

    format_version: int
    shaping: RawConfig
    """The `value` and the `source` of each dotted key of the shaping config."""
    task: RawConfig
    """The task's rules for steps and answers."""
    models: dict[Kind, str]


@dataclass(frozen=True)
class RewardSettings:
    """The shaping and the scorers of a run. OpenRLHF's processes find this in `args.mshep`."""

    resolved: Resolved
    rollout: RolloutSettings
    models: dict[Kind, str]
    """The reward models that the shaping config needs, as the user named them."""
    remote_url: str | None
    """The servers that OpenRLHF's own flag gave, each of which must be asked for its kind."""
    gpus: int
    """The GPUs that are reserved for the models that the launcher serves."""
    cpu_dtype: CpuDtype = "float32"
    served: dict[Kind, str] = field(default_factory=dict)
    """The digest of each served scorer, once the servers are up."""

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of reward model that the shaping config needs."""
        return self.resolved.shaping.reward_models

    @property
    def models_to_serve(self) -> dict[Kind, str]:
        """The reward models that the launcher must serve itself."""
        return {kind: model for kind, model in self.models.items() if is_served_by_us(model)}

    def describe(self) -> SavedRewards:
        """Returns what a run saves of these settings, without secrets."""
        task = self.rollout.task.model_dump(include={"step_rule", "answer_form", "checker"}, exclude_none=True)
        if self.rollout.reward_func:
            task["reward_func"] = Path(self.rollout.reward_func).name  # The folder differs for each Ray job.
        saved = SavedRewards(format_version=1, shaping=self.resolved.table(), task=task, models=self.models)
        if self.served:
            saved["served"] = self.served
        return credentials.without_secrets(saved)

    def __repr__(self) -> str:
        # OpenRLHF prints its arguments, and a URL among these may hold a password.
        return f"RewardSettings({self.describe()})"


@dataclass(frozen=True)
class LaunchPlan:
    """The launcher's command line, once it has been read."""

    flags: Flags
    """OpenRLHF's flags, with its defaults and the shaping config's values filled in."""
    explicit: frozenset[str]
    """The names of the flags that the user gave."""
    rewards: RewardSettings | None = None
    """None if no `--mshep` flag was given, which leaves the rewards to OpenRLHF."""
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False
    is_checked: bool = True
    """False for a real run with no `--mshep` flag, which OpenRLHF is left to check."""

    @property
    def reward_gpus(self) -> int:
        """The GPUs that the launcher's own reward servers take."""
        return self.rewards.gpus if self.rewards and self.rewards.models_to_serve else 0


def is_served_by_us(model: str | None) -> bool:
    """Says whether a scorer is named by its folder or hub name, so that it needs a server."""
    return bool(model) and not (is_url(model) or is_function(model) or is_monte_carlo(model))


def is_monte_carlo(model: str | None) -> bool:
    """Says whether a scorer's name asks for Monte-Carlo values. A folder of that name comes first."""
    return model == MONTE_CARLO and not Path(model).exists()
