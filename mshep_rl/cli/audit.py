"""`mshep audit`."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Annotated

import typer

from mshep_rl import auditing
from mshep_rl.auditing.audit import EDITED
from mshep_rl.auditing.tables import tables
from mshep_rl.cli.arguments import CpuDtypeFlag, Dtype, Solutions, Weights
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import read_solutions
from mshep_rl.errors import ConfigError, printable
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import describe_scorer, load_scorer
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.scoring.windows import for_task
from mshep_rl.shaping import load_shaping
from mshep_rl.steps.rules import is_function_rule
from mshep_rl.tasks import Task, load_task
from mshep_rl.training.guess import guess_step_rule


def audit(
    solutions: Solutions,
    prm: Annotated[
        list[str] | None,
        typer.Option(help="A scorer, in place of the stored scores. A second one is compared with it."),
    ] = None,
    task: Annotated[str | None, typer.Option(help="The task whose step rule and grader PPO will use.")] = None,
    shaping: Annotated[str, typer.Option(help="A name in recipes/shaping/, or a YAML file.")] = "default",
    orm: Annotated[str | None, typer.Option(help="The ORM, for a shaping that pays its score.")] = None,
    edited: Annotated[int, typer.Option(min=1, help="How many solutions get each edit.")] = EDITED,
    implicit: Annotated[bool, typer.Option("--implicit", help="The stored scores are an implicit PRM's.")] = False,
    weights: Weights = None,
    column: ColumnFlags = None,
    cpu_dtype: CpuDtypeFlag = Dtype.float32,
    as_json: AsJson = False,
) -> None:
    """Say whether a PRM is any good, whether a shaping ranks well, and whether it can be gamed.

    Example: mshep audit runs/lab/verify/validation.jsonl --prm runs/lab/prm --task lab
    """
    settings, loaded, names = load_shaping(shaping), load_task(task) if task else None, prm or []
    if len(names) > 2:
        raise ConfigError("--prm takes one scorer, or two to compare")
    rule = None
    for number, name in enumerate(names):
        card = describe_scorer(name, "prm", None if number else weights)
        card.check(name, "prm", loaded.step_rule if loaded else None)
        rule = rule or (None if is_function_rule(card.step_rule) else card.step_rule)
    reading = reading_from(column, loaded)
    if rule and not loaded:
        reading = replace(reading, split=Task(step_rule=rule).split)
    rows = read_solutions(solutions, reading=reading)
    with ExitStack() as stack:

        def load(name: str | None, kind: Kind, weights: str | None = None) -> LoadedScorer | None:
            if name is None:
                return None
            scorer = load_scorer(name, kind, weights=weights, cpu_dtype=cpu_dtype.value)
            return stack.enter_context(closing(for_task(scorer, loaded)))

        first, second, *_ = [*names, None, None]
        scorers = load(first, "prm", weights), load(second, "prm"), load(orm, "orm")
        loaded = loaded or Task(step_rule=rule or guess_step_rule(rows))
        found = auditing.audit(rows, loaded, settings, *scorers, edited, pooling="sum" if implicit else None)
    if as_json:
        print(json.dumps(found))
        return
    for table in tables(found):
        print_table(*table)
    left_out = f" {found['left_out']:,} more had no steps or no scores." if found["left_out"] else ""
    print(f"{found['solutions']:,} solutions to {found['problems']:,} problems.{left_out}")
    print(printable(found["verdict"]))
