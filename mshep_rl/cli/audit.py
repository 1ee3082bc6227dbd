"""The command `mshep audit`."""

import json
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated

import typer

from mshep_rl import auditing
from mshep_rl.auditing.audit import EDITED
from mshep_rl.auditing.results import tables
from mshep_rl.cli.arguments import ColumnFlags, CpuDtypeFlag, Dtype, Solutions, Weights, reading_from
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.data import read_solutions
from mshep_rl.errors import ConfigError, printable
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.scoring.solutions import Scoring
from mshep_rl.shaping import load_shaping
from mshep_rl.steps.split import is_function_rule
from mshep_rl.tasks import Task, load_task
from mshep_rl.training.preparation import guess_step_rule


def audit(
    solutions: Solutions,
    prm: Annotated[
        list[str] | None,
        typer.Option(help="A scorer, in place of the stored scores. A second one is compared with it."),
    ] = None,
    task: Annotated[str | None, typer.Option(help="The task whose step rule and grader PPO will use.")] = None,
    shaping: Annotated[str, typer.Option(help="A name in recipes/shaping/, or a YAML file.")] = "default",
    orm: Annotated[str | None, typer.Option(help="The ORM, for a shaping that uses its score.")] = None,
    edited: Annotated[int, typer.Option(min=1, help="How many solutions get each edit.")] = EDITED,
    implicit: Annotated[bool, typer.Option("--implicit", help="The stored scores are an implicit PRM's.")] = False,
    weights: Weights = None,
    column: ColumnFlags = None,
    cpu_dtype: CpuDtypeFlag = Dtype.float32,
    as_json: AsJson = False,
) -> None:
    """Say whether a PRM is any good and where it is blind, and whether a shaping ranks well and can be gamed.

    Example: mshep audit runs/lab/verify/validation.jsonl --prm runs/lab/prm --task lab
    """
    settings = load_shaping(shaping)
    given_task = load_task(task) if task else None
    prms = prm or []
    if len(prms) > 2:
        raise ConfigError("--prm takes one scorer, or two to compare")
    fitted = _task_for(prms, weights, given_task)
    reading = reading_from(column, given_task)
    if fitted:
        reading = replace(reading, split=fitted.split)
    rows = read_solutions(solutions, reading=reading)
    with ExitStack() as stack:

        def load(name: str, kind: Kind, weights: str | None = None) -> LoadedScorer:
            scoring = Scoring(name, kind, given_task, weights=weights, cpu_dtype=cpu_dtype.value)
            return stack.enter_context(scoring.loaded())

        result = auditing.audit(
            rows,
            fitted or Task(step_rule=guess_step_rule(rows)),
            settings,
            prm=load(prms[0], "prm", weights) if prms else None,
            second_prm=load(prms[1], "prm") if len(prms) == 2 else None,
            orm=load(orm, "orm") if orm else None,
            edited=edited,
            pooling="sum" if implicit else None,
        )
    if as_json:
        print(json.dumps(result))
        return
    for header, table_rows in tables(result):
        print_table(header, table_rows)
    left_out = f" {result['left_out']:,} more had no steps or no scores." if result["left_out"] else ""
    print(f"{result['solutions']:,} solutions to {result['problems']:,} problems.{left_out}")
    print(printable(result["verdict"]))


def _task_for(prms: list[str], weights: str | None, task: Task | None) -> Task | None:
    """Refuses a PRM that does not suit the task, and returns one that cuts steps as the first PRM with a rule does."""
    cards = [Scoring(name, "prm", task, weights=None if k else weights).checked_card() for k, name in enumerate(prms)]
    for card in cards:
        if card.step_rule and (task or not is_function_rule(card.step_rule)):
            return card.fitted(task or Task(step_rule=card.step_rule))
    return task
