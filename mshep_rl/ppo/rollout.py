"""What travels between OpenRLHF's processes, as a prompt's label.

OpenRLHF passes a label on unread. It takes an `Assignment` to the agent, and brings a `Rollout` back to the trainer.
"""

from dataclasses import dataclass, field

from mshep_rl.config import RawConfig
from mshep_rl.data.formats.gold import answer_as_given
from mshep_rl.records import ANSWER_AS_GIVEN, ENV_OPTIONS, ENV_SEED, Episode, Problem, Row, problem_id
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RETRY_S
from mshep_rl.scoring.scorer import Item
from mshep_rl.scoring.stock import gold_in
from mshep_rl.shaping import Facts
from mshep_rl.tasks import Task

MONTE_CARLO = "monte_carlo"
"""The name that stands in for a PRM's, to score each step from the current policy's own completions."""
RECORD_COLUMN = "mshep_record"
"""The column of a recipe's prompts that holds the problem's record. As JSON text, no dataset loader can retype it."""


@dataclass(frozen=True)
class RolloutSettings:
    """How the agent grades and scores a response."""

    task: Task
    urls: dict[Kind, tuple[str, ...]] = field(default_factory=dict)
    """The replicas of each served reward model."""
    retry_s: float = RETRY_S
    """How long a server may be away."""
    functions: dict[Kind, str] = field(default_factory=dict)
    """The scorers that the agent calls itself, each by its `module:name`."""
    reward_func: str | None = None
    """The name of the user's OpenRLHF `reward_func`, which then gives the outcome term."""
    completions: int = 0
    """The number of Monte-Carlo completions of each prefix. With 0, a PRM gives the step scores."""
    repeatable: bool = False
    """Whether an iteration's rollouts are generated and scored together, so that a run repeats for its seed."""

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of scorer that the agent asks."""
        return [*self.urls, *self.functions]


@dataclass(frozen=True)
class Assignment:
    """A problem for the agent. OpenRLHF builds an agent with no arguments, and shows it only the templated prompt."""

    row: Problem
    """The bare problem and its gold answer. It has the other columns that a checker or an environment reads."""
    settings: RolloutSettings
    label: object = None
    """The label as the prompts have it, for a `reward_func`."""


@dataclass(frozen=True)
class Rollout:
    """What the agent found out about one response. The trainer turns it into rewards, with the whole group in view."""

    problem: str
    answer: str | None
    """The gold answer."""
    facts: Facts
    cut_off: bool = False
    """Whether the response ran into the limit on tokens."""
    grader_timeout: bool = False
    other_form: bool = False
    """Whether the response counts as having no answer, but states one in another form than the task's."""
    value_completions: int = 0
    """The number of completions that its Monte-Carlo values took."""
    value_tokens: int = 0
    """The number of tokens in those completions."""
    past_context: bool = False
    """Whether the response was too long for a reward model, which scored it in windows."""
    episode: Episode | None = None
    """The turns, if an agent played it."""
    start: Row = field(default_factory=dict)
    """The further fields from which the environment started that episode."""

    def for_scorer(self) -> Item:
        """Returns the problem and the steps as a scorer reads them."""
        return self.episode.for_scorer(self.problem) if self.episode else (self.problem, self.facts.steps)

    @property
    def step_ends(self) -> list[int]:
        """For each step, the index of its last token among the response's action tokens."""
        assert self.facts.step_ends is not None
        return list(self.facts.step_ends)


def problem_record(text: str, label: object, columns: RawConfig, settings: RolloutSettings) -> Problem:
    """Returns the record of a problem, from its text and from the label and the columns of its row of prompts.

    Only the grader for maths needs the label to be a gold answer of a kind that it knows.
    """
    if settings.reward_func:
        return Problem(id=problem_id(text), problem=text, answer=answer_as_given(label))
    if not settings.task.has_own_grader:
        return Problem(id=problem_id(text), problem=text, answer=gold_in(label))
    if RECORD_COLUMN in columns:
        return Problem.model_validate_json(columns[RECORD_COLUMN])
    if settings.task.environment:
        columns = {key: columns[key] for key in (ENV_SEED, ENV_OPTIONS) if key in columns}
    if settings.task.agent:
        columns["label"] = label
    own_id = problem_id(text) if columns.get("id") is None else str(columns["id"])
    answer = answer_as_given(label) or None  # With no --data.label_key, OpenRLHF gives the empty text.
    return Problem(**columns | {"id": own_id, "problem": text, "answer": answer, ANSWER_AS_GIVEN: True})
