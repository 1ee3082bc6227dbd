"""What travels between OpenRLHF's processes. A rollout carries facts; the trainer turns them into rewards."""

import os
from dataclasses import asdict, dataclass, fields
from typing import Any

from pydantic import BaseModel

from mshep_rl.config import Config
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.tasks import Task

METRICS_FILE = "metrics.jsonl"
"""In `--ckpt.output_dir`: a row for each iteration."""

_VARIABLE = "MSHEP_RL_ROLLOUT"
_PREFIX = "mshep_fact/"


class RolloutSettings(Config):
    """OpenRLHF builds the agent with no arguments, so these reach it in the workers' environment."""

    task: Task
    prm: str | None
    orm: str | None

    def to_environment(self) -> dict[str, str]:
        # Hex, because Ray expands `$NAME` in these values, and a prompt may hold dollars.
        return {_VARIABLE: self.model_dump_json().encode().hex()}

    @classmethod
    def from_environment(cls) -> "RolloutSettings":
        if _VARIABLE not in os.environ:
            raise ConfigError("this agent needs the launcher: run `python -m mshep_rl.train_ppo_ray --mshep.env ...`")
        return cls.model_validate_json(bytes.fromhex(os.environ[_VARIABLE]))


class Label(BaseModel):
    """The agent sees the prompt only after the chat template, so the label brings it the bare problem too."""

    problem: str
    answer: str


@dataclass(frozen=True)
class Facts:
    step_ends: list[int]
    """For each step, the index in the response of its last token."""
    step_scores: list[float]
    """Empty if no PRM was asked."""
    orm_scores: list[float]
    """One score, or none if no ORM was asked."""
    correct: bool
    answered: bool
    grader_timeout: bool

    def to_extra_logs(self) -> dict[str, Any]:
        """OpenRLHF turns each value into a tensor of shape (1,) or (1, K) in `Experience.info`."""
        return {_PREFIX + name: value for name, value in asdict(self).items()}

    @classmethod
    def pop_from(cls, info: dict[str, Any]) -> "Facts":
        """Takes the facts out of one rollout's `info`, since whatever stays there is padded, averaged and logged."""
        try:
            return cls(**{field.name: info.pop(_PREFIX + field.name)[0].tolist() for field in fields(cls)})
        except KeyError as error:
            raise RewardError(f"a rollout came without {error}, so it cannot be paid") from None
