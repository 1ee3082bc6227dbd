"""The command `mshep inspect`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.cells import cell_len

from mshep_rl.cli.console import AsJson, print_text
from mshep_rl.errors import ConfigError
from mshep_rl.experiments import inspection
from mshep_rl.experiments.summary import Table
from mshep_rl.ppo.batch_samples import BatchSample, SampledResponse

_TEXT_COLUMNS = ("token", "text", "verdict", "terms of the reward")
_WIDEST_COLUMN = 24


def inspect(
    folder: Annotated[Path, typer.Argument(help="PPO's output folder, or the folder of a run. It may be running.")],
    iteration: Annotated[int | None, typer.Option(min=1, help="Which iteration. By default, the latest.")] = None,
    wrong: Annotated[bool, typer.Option("--wrong", help="List the wrong responses, highest advantage first.")] = False,
    response: Annotated[int | None, typer.Option(help="Show the response that has this number in the list.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show PPO's rewards, KL, values and advantages token by token, as they went into the loss.

    Example: mshep inspect runs/lab/ppo --iteration 3 --wrong
    """
    if wrong and response is not None:
        raise ConfigError("give either --wrong or --response")
    ppo_folder = inspection.find_ppo_folder(folder.expanduser())
    sample = inspection.load_sample(ppo_folder, iteration)
    if response is not None:
        listed = inspection.group_of(_numbered(response, sample), sample)
    else:
        listed = inspection.wrong_responses(sample) if wrong else sample.responses
    if as_json:
        print(json.dumps(sample.model_copy(update={"responses": listed}).model_dump()))
        return

    print_text(f"{ppo_folder}: {inspection.describe_sample(sample)}")
    if not listed:
        return
    if response is None:
        _print_table(inspection.responses_table(listed))
        listed = [each for each in listed if each.tokens] or listed
    _print_response(listed[0], sample)


def _numbered(number: int, sample: BatchSample) -> SampledResponse:
    by_number = {response.number: response for response in sample.responses}
    if number not in by_number:
        kept = ", ".join(map(str, by_number))
        raise ConfigError(f"the sample of iteration {sample.iteration} has no response {number}. It has {kept}")
    return by_number[number]


def _print_response(response: SampledResponse, sample: BatchSample) -> None:
    print()
    print_text(f"{inspection.describe_response(response)}\nProblem: {response.problem}")
    if response.answer is not None:
        print_text(f"Gold answer: {response.answer}")
    group = inspection.group_of(response, sample)
    if len(group) > 1:
        _print_table(inspection.responses_table(group))
    if not response.tokens:
        print("\nThe sample had no room for this response's tokens.")
    _print_table(inspection.steps_table(response))
    _print_table(inspection.tokens_table(response))


def _print_table(table: Table) -> None:
    """Prints one line for each row. `print_table` would fold the numbers, and take long over thousands of tokens."""
    if not table.rows:
        return
    lines = [table.header, *table.rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        cells = []
        for name, width, cell in zip(table.header, widths, line, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if name in _TEXT_COLUMNS else padding + cell)
        print("  ".join(cells).rstrip())
