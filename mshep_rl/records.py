"""The records that every part of the package reads and writes.

- A *problem* is a question with its *gold answer*, the final answer that counts as right.
- A *solution* is one response to a problem, cut into *steps*. The solutions to one problem are its *candidates*.
- A *prefix* is the first steps of a solution. A *rollout* is a completion of a prefix, sampled to see where it leads.
- An *episode* is a solution that an agent plays against an *environment*. Its steps are the policy's *actions*, and the
  environment answers each *turn* with an *observation* and a reward.
- A *label* says whether a step is good, and is what a reward model learns. A *score* is what a reward model gives.
- A *record* is a `Problem` or a `Solution`, and is saved as one *row* of a JSON Lines file.

Each stage adds its own fields to a record, and keeps the fields that it does not know.
"""

import hashlib
import logging
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, StringConstraints, model_validator

from mshep_rl.errors import DataError

logger = logging.getLogger(__name__)

Row = dict[str, Any]
"""One row of a data file, as JSON holds it. Nothing is known of its keys until it is validated as a record."""

LabelSource = Literal["full", "early", "graded", "inferred"]
"""Where a step's label comes from.

`full` is all N rollouts, and `early` is fewer, because sampling stopped early. `graded` is the grade of the final
answer. `inferred` is a deduction from the labels of other steps.
"""

Pooling = Literal["min", "last", "product", "mean", "sum"]
"""How a solution's step scores become the one score that ranks it."""

Text = Annotated[str, StringConstraints(min_length=0)]
"""Text that a tokenizer can take. Any constraint makes pydantic refuse half a surrogate pair, which JSON can hold."""

TURN_FIELDS = ("turn_observations", "turn_rewards")
"""The fields in which an episode holds the environment's answer to each step."""
PER_STEP_FIELDS = ("labels", "soft_labels", "hits", "rollouts", "sources", "ratings", "step_scores", *TURN_FIELDS)
"""The fields that hold one value for each step."""
LABEL_FIELDS = frozenset({"labels", "soft_labels", "hits", "rollouts", "sources", "ratings", "n_rollouts", "too_long"})
"""The fields that are dropped when a solution is labelled again."""
SOLUTION_FIELDS = LABEL_FIELDS | {
    "steps",
    "joined_as_is",
    "correct",
    "cut_off",
    "copies",
    "answered",
    "step_scores",
    "step_pooling",
    "score",
    "generator",
    "from_rollout",
    "generated_tokens",
    "first_observation",
    *TURN_FIELDS,
}
"""The fields that are dropped when a problem is sampled again."""
ANSWER_AS_GIVEN = "answer_as_given"
"""The field that makes readers keep a record's gold answer untouched, as a user's checker needs it."""
ENV_SEED = "env_seed"
"""The field of a problem that holds the seed of a Gymnasium environment's `reset`."""
ENV_OPTIONS = "env_options"
"""The field that holds its options, in place of the problem and its answer."""
START_FIELDS = (ENV_SEED, ENV_OPTIONS, "label")
"""The further fields from which an environment starts a problem."""

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


class Turn(NamedTuple):
    """An action of the policy, and the environment's answer to it."""

    action: str
    observation: str
    reward: float


class Episode(NamedTuple):
    """What happened between a policy and an environment."""

    turns: tuple[Turn, ...]
    first_observation: str | None = None
    """What the environment showed first, or None if that was the problem."""
    cut_off: bool = False
    """Whether a limit ended it, so that it is not done."""
    succeeded: bool = False

    def fields(self) -> Row:
        """Returns the fields of the solution that records it."""
        fields = {
            "steps": [turn.action for turn in self.turns],
            "turn_observations": [turn.observation for turn in self.turns],
            "turn_rewards": [turn.reward for turn in self.turns],
            "correct": self.succeeded,
            "cut_off": self.cut_off,
            "answered": not self.cut_off,
        }
        return fields if self.first_observation is None else fields | {"first_observation": self.first_observation}

    def for_scorer(self, problem: str) -> tuple[str, tuple[str, ...]]:
        """Returns the problem and the steps as a scorer reads them.

        Each observation opens the next step, so a score is read only where an action ends. The last one is left out,
        since it may tell the outcome.
        """
        before = ["", *(turn.observation for turn in self.turns)]
        steps = tuple(observation + turn.action for observation, turn in zip(before, self.turns, strict=False))
        return self.first_observation or problem, steps


class Problem(BaseModel):
    """A problem with its gold answer. Further fields are kept as they are given."""

    model_config = ConfigDict(extra="allow")

    id: str
    """The problem's id. Rows with the same id are candidates for the same problem."""
    problem: Text
    """The problem's text, with no prompt or chat template."""
    answer: Text | None
    """The gold answer, or None where the source has none."""
    solution: Text | None = None
    """The source's worked solution, which fine-tuning imitates."""

    @property
    def gold(self) -> str:
        """Returns the gold answer, and raises DataError if there is none."""
        if self.answer is None:
            raise DataError(f"problem {self.id} has no gold answer, so its solutions cannot be graded")
        return self.answer

    @property
    def label(self) -> object:
        """Returns an agent file's label: the field `label`, the gold answer, or else OpenRLHF's empty text."""
        return (self.model_extra or {}).get("label", self.answer or "")

    @property
    def start_fields(self) -> Row:
        """Returns the further fields from which an environment starts this problem."""
        return {key: value for key, value in (self.model_extra or {}).items() if key in START_FIELDS}

    def row(self) -> Row:
        """Returns the fields that have been set, as they are saved."""
        return self.model_dump(exclude_unset=True)


class Solution(Problem):
    """One response to a problem, in steps, with the grade, the labels and the scores that it has so far."""

    steps: list[Text]
    """The response in pieces. Sampled steps keep their trailing whitespace, and join back to the response."""
    joined_as_is: bool = False
    """Whether the response was cut where there is no whitespace, so that no line break belongs between the steps."""
    correct: bool | None = None
    """Whether the final answer is right, or None if it has not been graded."""
    cut_off: bool = False
    """Whether the response hit the token limit, and so has no final answer."""
    copies: PositiveInt = 1
    """How often this response was sampled, where its duplicates were removed."""
    answered: bool | None = None
    """Whether the task found a final answer in the response. PPO's samples record this."""

    turn_observations: list[Text] | None = Field(None, exclude_if=lambda value: value is None)
    """In an episode: what the environment answered to each step."""
    turn_rewards: list[FiniteFloat] | None = Field(None, exclude_if=lambda value: value is None)
    """In an episode: what the environment paid for each step."""
    first_observation: Text | None = Field(None, exclude_if=lambda value: value is None)
    """In an episode: what the environment showed first, if that was not the problem."""

    labels: list[bool] | None = None
    """Each step's hard label: whether any rollout from the step reached the gold answer."""
    soft_labels: list[FiniteFloat] | None = None
    """Each step's share of rollouts that reached the gold answer. It is absent where stopping early would bias it."""
    hits: list[int] | None = None
    """Each step's number of rollouts that reached the gold answer."""
    rollouts: list[int] | None = None
    """Each step's number of rollouts. The last step has 0, since it is graded directly."""
    sources: list[LabelSource] | None = None
    """Where each step's label comes from."""
    ratings: list[Literal[-1, 0, 1]] | None = None
    """Each step's rating in PRM800K: wrong, neutral or good."""
    n_rollouts: int | None = None
    """The number of rollouts that labelling was to draw from each step, which is the paper's N."""
    too_long: bool = False
    """Whether the solution has no labels because one of its prefixes left the completer too little room."""

    step_scores: list[FiniteFloat] | None = None
    """A scorer's number for each step. A PRM's is the probability that the step is good."""
    step_pooling: Pooling = Field("min", exclude_if=lambda pooling: pooling == "min")
    """The pooling of the scorer that gave `step_scores`, so that solutions can be ranked without that scorer."""
    score: FiniteFloat | None = None
    """An outcome reward model's probability that the solution is right. In a source, it may be a logit."""

    @model_validator(mode="after")
    def _check_one_value_per_step(self) -> "Solution":
        for name in PER_STEP_FIELDS:
            values = getattr(self, name)
            if values is not None and len(values) != len(self.steps):
                raise ValueError(f"{name} has {len(values)} values for {len(self.steps)} steps")
        if self.is_episode and (self.turn_rewards is None or self.correct is None):
            raise ValueError("an episode, which has turn_observations, needs turn_rewards and correct too")
        return self

    @property
    def is_episode(self) -> bool:
        return self.turn_observations is not None

    @property
    def episode(self) -> Episode:
        """Returns the episode that it records, and raises DataError if it is a plain response."""
        if self.turn_observations is None or self.turn_rewards is None:
            raise DataError(f"a solution to problem {self.id} has no turn_observations: sample it in the environment")
        turns = tuple(map(Turn, self.steps, self.turn_observations, self.turn_rewards))
        return Episode(turns, self.first_observation, self.cut_off, bool(self.correct))

    def for_scorer(self) -> tuple[str, tuple[str, ...]]:
        """Returns the problem and the steps as a scorer reads them, which is with an episode's observations."""
        return self.episode.for_scorer(self.problem) if self.is_episode else (self.problem, tuple(self.steps))

    def prefix(self, count: int) -> str:
        """Returns the text of the first `count` steps. A step that was stored stripped gets a line break after it."""
        if self.joined_as_is:
            return "".join(self.steps[:count])
        last = len(self.steps) - 1
        return "".join(
            step if k == last or step[-1:].isspace() else step + "\n" for k, step in enumerate(self.steps[:count])
        )

    @property
    def text(self) -> str:
        """Returns the whole response."""
        return self.prefix(len(self.steps))


Record = TypeVar("Record", bound=Problem)


def step_fields(steps: Sequence[str]) -> Row:
    """Returns a solution's fields for the pieces of a response, so that its `text` is that response again."""
    if all(step[-1:].isspace() for step in steps[:-1]):
        return {"steps": list(steps)}
    return {"steps": list(steps), "joined_as_is": True}


# Which records are of the same problem.


def problem_id(problem: str) -> str:
    """Returns the id of a problem whose source gives it none."""
    return hashlib.sha256(problem.encode()).hexdigest()[:12]


def by_problem(records: Iterable[Record]) -> list[list[Record]]:
    """Groups records by their problem's id, in order of first appearance."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.id, []).append(record)
    return list(groups.values())


def distinct_problems(records: Iterable[Record]) -> list[Record]:
    """Returns the first record of each problem."""
    return [group[0] for group in by_problem(records)]


def problems_to_test(rows: Sequence[Problem], source: str) -> list[Problem]:
    """Returns each problem once. Rows with one text and different gold answers are different problems."""
    problems: list[Problem] = []
    ambiguous = []
    for group in by_problem(rows):
        by_answer: dict[str | None, Problem] = {}
        for row in group:
            by_answer.setdefault(row.answer, row)
        if len(by_answer) > 1:
            by_answer.pop(None, None)
        first, *others = by_answer.values()
        problems += [first, *(row.model_copy(update={"id": f"{row.id}#{k}"}) for k, row in enumerate(others, 2))]
        if others:
            ambiguous.append(first)
    repeats = len(rows) - len(problems)
    if repeats:
        logger.info("%s: %d of its %d rows repeat a problem, which is tested once.", source, repeats, len(rows))
    if ambiguous:
        message = "%s gives %d of its problems more than one gold answer, such as %r. Each answer counts as a problem."
        logger.warning(message, source, len(ambiguous), ambiguous[0].problem[:60])
    return problems


def wording(problem: str) -> str:
    """Returns a key that is equal for copies of a problem which differ in spacing, case or quotation marks."""
    text = unicodedata.normalize("NFC", problem).casefold().translate(_STRAIGHT_QUOTES)
    return "".join(text.split())


def wordings(*records: Problem) -> set[str]:
    """Returns the `wording` of each problem, and of each original that a rephrasing in MetaMathQA names."""
    texts = [record.problem for record in records]
    texts += [record.model_extra.get("original_question", "") for record in records if record.model_extra]
    return {wording(text) for text in texts if isinstance(text, str) and text.strip()}


def without_held_out(problems: Sequence[Problem], held_out: Sequence[Problem]) -> list[Problem]:
    """Returns the problems that are neither held out nor copies or rephrasings of one that is."""
    known = wordings(*held_out)
    return [row for row in problems if not wordings(row) & known]
