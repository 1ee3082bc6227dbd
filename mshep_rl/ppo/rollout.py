"""What travels between OpenRLHF's processes. It passes a prompt's label to the agent, and the agent's back, unread."""

from dataclasses import dataclass, field
from typing import Any

from mshep_rl.records import Problem
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RETRY_S
from mshep_rl.shaping import Facts
from mshep_rl.tasks import Task

MONTE_CARLO = "monte_carlo"
"""In place of a PRM's name: each step's score is its advantage, from the current policy's own completions."""
RECORD_COLUMN = "mshep_record"
"""In a recipe's prompts: the problem's record as JSON text, whose fields no dataset loader can then retype."""


@dataclass(frozen=True)
class RolloutSettings:
    task: Task
    urls: dict[Kind, tuple[str, ...]] = field(default_factory=dict)
    """The replicas of each reward model to ask."""
    retry_s: float = RETRY_S
    functions: dict[Kind, str] = field(default_factory=dict)
    """The scorers that the agent calls itself, each by its `module:name`."""
    reward_func: str | None = None
    """The name of the user's OpenRLHF `reward_func`, which then gives the outcome term."""
    completions: int = 0
    """Above 0, so many completions of each prefix give the step scores."""
    repeatable: bool = False
    """Whether an iteration's rollouts are generated and scored together, so that a run repeats for its seed."""

    @property
    def kinds(self) -> list[Kind]:
        return [*self.urls, *self.functions]


@dataclass(frozen=True)
class Assignment:
    """To the agent, which OpenRLHF builds with no arguments and shows the prompt only after the chat template."""

    row: Problem
    """The bare problem and its gold answer. For a checker, it has the prompt's other columns too."""
    settings: RolloutSettings
    label: Any = None
    """The label as the prompts have it, for a `reward_func`."""


@dataclass(frozen=True)
class Rollout:
    """To the trainer, which turns these facts into rewards where the whole group is in view."""

    problem: str
    answer: str | None
    facts: Facts
    step_ends: list[int]
    """For each step, the index in the response of its last token."""
    cut_off: bool
    grader_timeout: bool
    other_form: bool = False
    """It counts as having no answer, but states one in another form than the task's."""
    value_completions: int = 0
    value_tokens: int = 0
    """What Monte-Carlo values generated for it."""
    past_context: bool = False
    """It was too long for a reward model, which scored it in windows."""
