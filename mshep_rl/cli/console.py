"""What a person sees: messages and progress on standard error, figures on standard output."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from mshep_rl.display import shown
from mshep_rl.errors import MshepError, printable
from mshep_rl.processes import interrupt_on_termination

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the table.")]


@contextmanager
def reported() -> Iterator[None]:
    """Shows the package's log and progress. Ends a known failure with one message and a non-zero status."""
    interrupt_on_termination()
    with shown() as console:
        try:
            yield
        except (MshepError, OSError) as error:
            console.print(f"error: {printable(str(error))}", style="red")
            sys.exit(1)
        except KeyboardInterrupt:
            console.print("Interrupted.")
            sys.exit(130)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header)
    for number, column in enumerate(table.columns):
        column.justify, column.overflow = "right" if number else "left", "fold"  # By default, a long word is cut.
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(figures))
    else:
        rows = ((name, f"{value:.4g}" if isinstance(value, float) else str(value)) for name, value in figures.items())
        print_table(("figure", "value"), rows)


def describe_size(size: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {unit.replace('_', ' ')}" for unit, count in size.items())
