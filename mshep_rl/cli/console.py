"""What a person sees: messages and progress on standard error, metrics on standard output."""

import json
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from mshep_rl.errors import MshepError, printable
from mshep_rl.runtime.credentials import redact, redacted
from mshep_rl.runtime.files import reserved
from mshep_rl.runtime.processes import interrupt_on_termination
from mshep_rl.runtime.progress import shown

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the table.")]

_held_by_the_command: ContextVar[ExitStack] = ContextVar("held_by_the_command")
"""The reservations that the running command gives back when it ends."""


@contextmanager
def reported() -> Iterator[None]:
    """Shows the package's log and progress, and ends a known failure with one message and a non-zero status."""
    interrupt_on_termination()
    sys.excepthook = _print_traceback
    with shown() as console, ExitStack() as held:
        _held_by_the_command.set(held)
        try:
            yield
        except (MshepError, OSError) as error:
            console.print(f"error: {printable(redact(str(error)))}", style="red")
            sys.exit(1)
        except KeyboardInterrupt:
            console.print("Interrupted.")
            sys.exit(130)


def reserve(out: Path) -> None:
    """Keeps other writers from a file until the command ends. A refusal then comes before the work, and not after."""
    _held_by_the_command.get().enter_context(reserved(out))


def _print_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Prints a traceback safely. A library's error may quote a URL with its password, or a model's text."""
    text = "".join(traceback.format_exception(kind, error, trace))
    print(printable(redact(text)), file=sys.stderr)


def print_text(text: str) -> None:
    """Prints what may hold a user's or a model's text, without secrets or control characters."""
    print(printable(redact(text)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table whose first column is aligned to the left, and the others to the right."""
    table = Table(*map(printable, header))
    for number, column in enumerate(table.columns):
        column.justify = "right" if number else "left"
        column.overflow = "fold"  # By default, a long word is cut.
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_metrics(metrics: Mapping[str, object], as_json: bool) -> None:
    """Prints metrics by their names, as a table or as one JSON object."""
    metrics = redacted(dict(metrics))
    if as_json:
        print(json.dumps(metrics))
        return
    rows = [(name, f"{value:.4g}" if isinstance(value, float) else str(value)) for name, value in metrics.items()]
    print_table(("metric", "value"), rows)


def describe_size(size: Mapping[str, int]) -> str:
    """Returns counts as a phrase, such as "1,000 problems, 20 updates"."""
    return ", ".join(f"{count:,} {unit.replace('_', ' ')}" for unit, count in size.items())
