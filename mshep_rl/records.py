"""The vocabulary. A record is one JSON Lines row; each stage adds fields and keeps those it does not know."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, StringConstraints, model_validator

from mshep_rl.errors import DataError

LabelSource = Literal["full", "early", "graded", "inferred"]
"""All N rollouts were drawn; drawing stopped before that; the final answer was graded; deduced from others."""

Pooling = Literal["min", "last", "product", "mean", "sum"]
"""How a solution's step scores become the one score that ranks it."""

Text = Annotated[str, StringConstraints(min_length=0)]
"""Any constraint makes pydantic refuse half a surrogate pair, which JSON can hold and no tokenizer takes."""

PER_STEP_FIELDS = ("labels", "soft_labels", "hits", "rollouts", "sources", "ratings", "step_scores")
OF_A_LABELLING = frozenset(
    {"labels", "soft_labels", "hits", "rollouts", "sources", "ratings", "n_rollouts", "too_long"}
)
OF_ONE_SOLUTION = OF_A_LABELLING | {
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
}
"""What does not hold for a new solution to the same problem."""
ANSWER_AS_GIVEN = "answer_as_given"
"""No reader applies the rules of maths to the gold answer of a record with this field. A checker needs that."""

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


class Problem(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str
    """Rows with the same id are candidates for the same problem."""
    problem: Text
    """The bare text, with no prompt or chat template."""
    answer: Text | None
    """The gold answer, or None where the source has none."""
    solution: Text | None = None
    """The source's worked solution, which fine-tuning imitates."""

    @property
    def gold(self) -> str:
        """The gold answer, for work that cannot go on without one."""
        if self.answer is None:
            raise DataError(f"problem {self.id} has no gold answer, so its solutions cannot be graded")
        return self.answer

    def row(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Solution(Problem):
    steps: list[Text]
    """The response in pieces. Sampled steps keep their trailing whitespace, and join back to the response."""
    joined_as_is: bool = False
    """A step rule cut the response where there is no whitespace, so no line break belongs between the steps."""
    correct: bool | None = None
    cut_off: bool = False
    """The response hit the token limit, so it has no final answer."""
    copies: PositiveInt = 1
    """How often it was sampled, where its duplicates were removed."""
    answered: bool | None = None
    """Whether its task found a final answer in it. PPO's samples record this."""

    labels: list[bool] | None = None
    """Hard labels: whether any completion of the prefix reached the gold answer."""
    soft_labels: list[FiniteFloat] | None = None
    """The share of completions that did. Absent where drawing may stop early, which would bias it."""
    hits: list[int] | None = None
    rollouts: list[int] | None = None
    """Completions behind each label: 0 for the last step, which is graded directly."""
    sources: list[LabelSource] | None = None
    ratings: list[Literal[-1, 0, 1]] | None = None
    """PRM800K's three classes."""
    n_rollouts: int | None = None
    """The paper's N."""
    too_long: bool = False
    """A prefix of it left the completer too little room, so it has no labels."""

    step_scores: list[FiniteFloat] | None = None
    """A scorer's number for each step. A PRM's is the probability that the step is good."""
    step_pooling: Pooling = Field("min", exclude_if=lambda pooling: pooling == "min")
    """The pooling on the card of the scorer that gave `step_scores`, so that they can be ranked without that scorer."""
    score: FiniteFloat | None = None
    """An outcome reward model's probability that the solution is right. In a source, it may be a logit."""

    @model_validator(mode="after")
    def _one_value_a_step(self) -> "Solution":
        for name in PER_STEP_FIELDS:
            values = getattr(self, name)
            if values is not None and len(values) != len(self.steps):
                raise ValueError(f"{name} has {len(values)} values for {len(self.steps)} steps")
        return self

    def prefix(self, count: int) -> str:
        """The text of the first `count` steps. A step that was stored stripped gets a newline before the next."""
        if self.joined_as_is:
            return "".join(self.steps[:count])
        last = len(self.steps) - 1
        return "".join(
            step if k == last or step[-1:].isspace() else step + "\n" for k, step in enumerate(self.steps[:count])
        )

    @property
    def text(self) -> str:
        return self.prefix(len(self.steps))


def cut_into(steps: Sequence[str]) -> dict[str, Any]:
    """Returns a solution's fields for the pieces of a response, so that its `text` is that response again."""
    if all(step[-1:].isspace() for step in steps[:-1]):
        return {"steps": list(steps)}
    return {"steps": list(steps), "joined_as_is": True}


Record = TypeVar("Record", bound=Problem)


def by_problem(records: Iterable[Record]) -> list[list[Record]]:
    """Groups candidates by id, in order of first appearance."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.id, []).append(record)
    return list(groups.values())


def distinct(problems: Iterable[Record]) -> list[Record]:
    """A training problem may come with several solutions, but a problem is tested once."""
    return [group[0] for group in by_problem(problems)]


def wording(problem: str) -> str:
    """Returns a key that is equal for copies of a problem which differ in spacing, case or quotation marks."""
    return "".join(unicodedata.normalize("NFC", problem).casefold().translate(_STRAIGHT_QUOTES).split())


def wordings(*rows: Problem) -> set[str]:
    """Returns the rows' wordings, with those of the originals that MetaMathQA's rephrasings name."""
    texts = [text for row in rows for text in (row.problem, (row.model_extra or {}).get("original_question"))]
    return {wording(text) for text in texts if isinstance(text, str) and text.strip()}
