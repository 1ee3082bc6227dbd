"""The commands `mshep sample` and `mshep label`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.arguments import (
    ColumnFlags,
    ModelName,
    OutFile,
    Problems,
    Settings,
    Solutions,
    TaskName,
    check_records_file,
    reading_from,
    settings_from,
)
from mshep_rl.cli.console import AsJson, print_metrics, print_table
from mshep_rl.config import MAX_PROCESSES
from mshep_rl.config.earlier_defaults import step_version_in
from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.data.journal import saved_settings
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generators
from mshep_rl.generation.sampling import Sample, sample_to_file
from mshep_rl.labeling import run
from mshep_rl.labeling.cost import Cost
from mshep_rl.labeling.settings import Label
from mshep_rl.tasks import Task, load_task

Workers = Annotated[
    int, typer.Option(min=1, max=MAX_PROCESSES, help="Ray actors, one generator each, here or on your cluster.")
]


def sample(
    model: ModelName,
    problems: Problems,
    task: TaskName,
    out: OutFile,
    settings: Settings = None,
    keep_duplicates: Annotated[
        bool, typer.Option("--keep-duplicates", help="Give equal solutions a row each, not one with `copies`.")
    ] = False,
    workers: Workers = 1,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Sample solutions, cut them into steps and grade them. Interrupted, the same command resumes.

    Example: mshep sample runs/lab/sft lab:validation n=4 max_new_tokens=64 --task lab --out solutions.jsonl
    """
    chosen = settings_from(Sample, settings)
    check_records_file(out, problems)
    generators = chosen.generators(model, _task_as_begun(task, out), workers)
    rows = iter_problems(problems, reading=reading_from(column, generators.task))
    print_metrics(sample_to_file(generators, rows, chosen, seed, out, keep_duplicates), as_json)


def label(
    model: ModelName,
    solutions: Solutions,
    task: TaskName,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="The JSON Lines file to write.")] = None,
    workers: Workers = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the cost from a few problems.")] = False,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
    bound: Annotated[bool, typer.Option("--bound", help="Give each strategy's highest cost, with no model.")] = False,
) -> None:
    """Label each step by having MODEL complete the solution from there. Interrupted, the same command resumes.

    Example: mshep label runs/lab/sft solutions.jsonl max_new_tokens=64 --task lab --out labels.jsonl

    Example: mshep label none solutions.jsonl method=my_labels:label --task lab --out labels.jsonl

    Example: mshep label NAME solutions.jsonl engine.url=http://localhost:8000/v1 --task gsm8k --dry-run
    """
    chosen = settings_from(Label, settings)
    if chosen.completer:
        raise ConfigError("completer is a key of recipes: here, MODEL is the completer")
    completer = Generators([model], _task_as_begun(task, out), chosen.engine or Engine(), workers)
    reading = reading_from(column, completer.task)
    rows = iter_solutions(solutions, need_answers=chosen.needs_gold_answers, reading=reading)
    if bound:
        _print_bounds(run.bound_each_strategy(completer, rows, chosen), as_json)
    elif dry_run:
        print_metrics(run.dry_run(completer, rows, chosen, seed), as_json)
    elif out is None:
        raise ConfigError("give --out FILE, or --dry-run")
    else:
        check_records_file(out, solutions)
        print_metrics(run.label_to_file(completer, rows, chosen, seed, out), as_json)


def _task_as_begun(name: str, out: Path | None) -> Task:
    """Loads the task, with the version of the step rule that the file was begun with."""
    saved = saved_settings(out) if out else {}
    return load_task(name).for_saved_steps(step_version_in(saved))


def _print_bounds(bounds: dict[str, Cost], as_json: bool) -> None:
    if as_json:
        print(json.dumps({strategy: cost._asdict() for strategy, cost in bounds.items()}))
        return
    header = ("at most", "completions", "prompt tokens", "generated tokens", "if as long as the solutions")
    print_table(header, [(strategy, *(f"{count:,}" for count in cost)) for strategy, cost in bounds.items()])
