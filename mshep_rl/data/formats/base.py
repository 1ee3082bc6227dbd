"""The interface of a format."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

from mshep_rl.data.options import Reading
from mshep_rl.records import Problem, Row
from mshep_rl.tasks import Task

Want = Literal["problems", "solutions", "either"]
"""The kind of record that a caller needs. `either` takes a row's solutions if it has any, and else its problem."""
Note = Callable[[str], None]
"""A function that is told of each assumption that reading a row needed, so that the user can be warned."""


class Context(NamedTuple):
    """What a format knows about a row, beside its keys."""

    want: Want
    reading: Reading
    note: Note
    is_record: bool
    """Whether the row is one of our own records, which may still hold the keys of the format that it came from."""


class Format(ABC):
    """One way in which a row holds a problem, and perhaps its solutions."""

    name: str
    keys: tuple[str, ...] = ()
    """The format's own keys. A row may spell them in any letter case, and with spaces or hyphens."""
    expects_gold = False
    """Whether the user is warned of a file of solutions that has no gold answers at all."""
    trusts_answer = False
    """Whether `answer` is the gold answer even where a column such as `gold` differs from it."""
    warns_of_one_step = False
    """Whether the user is warned if the step rule leaves most of the responses uncut."""

    @abstractmethod
    def matches(self, row: Row, context: Context) -> bool:
        """Says whether the row is in this format, given that it is in none that comes earlier in the table."""

    @abstractmethod
    def read(self, row: Row, context: Context) -> list[Row]:
        """Returns the fields of the row's one problem, or of each of its solutions, as `context.want` asks."""


class WritableFormat(Format):
    """A format that `mshep convert --to` offers."""

    prompts_only = False
    """Whether the format holds no solutions, so that each problem is written once, and needs its gold answer."""

    @abstractmethod
    def write(self, record: Problem, task: Task | None) -> Row:
        """Returns a record as a row. Its other fields go along, so that reading the row gives the record back."""
