"""What a person sees: messages and progress on standard error, figures on standard output."""

import json
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Annotated, Any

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


@contextmanager
def reported() -> Iterator[None]:
    """Shows the package's log and progress. Ends a known failure with one message and a non-zero status."""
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
    """A library's error may quote a URL with its password, or a model's text."""
    print(printable(redact("".join(traceback.format_exception(kind, error, trace)))), file=sys.stderr)


def print_text(text: str) -> None:
    """Prints what may hold a user's or a model's text."""
    print(printable(redact(text)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*map(printable, header))
    for number, column in enumerate(table.columns):
        column.justify, column.overflow = "right" if number else "left", "fold"  # By default, a long word is cut.
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_metrics(figures: Mapping[str, Any], as_json: bool) -> None:
    figures = redacted(dict(figures))
    if as_json:
        print(json.dumps(figures))
    else:
        rows = ((name, f"{value:.4g}" if isinstance(value, float) else str(value)) for name, value in figures.items())
        print_table(("figure", "value"), rows)


def describe_size(size: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {unit.replace('_', ' ')}" for unit, count in size.items())


# FORWARDS
print_figures = print_metrics
