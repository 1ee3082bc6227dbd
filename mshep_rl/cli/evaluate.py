"""The commands `mshep evaluate` and `mshep search`."""

from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.arguments import (
    ModelName,
    Problems,
    ScorerName,
    Settings,
    TaskName,
    Weights,
    check_records_file,
    settings_from,
)
from mshep_rl.cli.console import AsJson, print_metrics
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import read_problems, write_records
from mshep_rl.data.held_out import problems_to_test
from mshep_rl.data.resumable import run_in_memory
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.greedy import AnswerMetrics, Greedy, answer_metrics, greedy_work
from mshep_rl.evaluation.processbench import F1Metrics, processbench_f1, read_labelled
from mshep_rl.evaluation.search import Search, search_work
from mshep_rl.generation import Engine
from mshep_rl.generation.engine import Generators
from mshep_rl.records import distinct_problems
from mshep_rl.scoring.solutions import Scoring, score_in_memory
from mshep_rl.steps.rules import refuse_looking_ahead
from mshep_rl.tasks import load_task

Answers = Annotated[Path | None, typer.Option(help="A JSON Lines file for the solutions.")]


class _Evaluate(Greedy):
    engine: Engine = Engine()


class _Search(Search):
    engine: Engine = Engine()


def evaluate(
    model: Annotated[str, typer.Argument(help="A policy, with --task; else a PRM.")],
    source: Annotated[str, typer.Argument(help="Problems for a policy; solutions with labelled steps for a PRM.")],
    settings: Settings = None,
    task: Annotated[str | None, typer.Option(help="The policy's task: a name in envs/, or a YAML file.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="A step below it is wrong. Default: 0.5 for a step's probability, else the best for F1."),
    ] = None,
    weights: Weights = None,
    out: Answers = None,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Report a policy's greedy accuracy, or a PRM's ProcessBench F1.

    Example: mshep evaluate runs/lab/ppo lab:test max_new_tokens=64 --task lab

    Example: mshep evaluate my-prm processbench_gsm8k.json --threshold 0.5
    """
    if out:
        check_records_file(out, source)
    metrics: AnswerMetrics | F1Metrics
    if task:
        if weights or threshold is not None:
            raise ConfigError("--threshold and --weights are for a PRM, which takes no --task")
        chosen = settings_from(_Evaluate, settings)
        generators = Generators([model], load_task(task), chosen.engine)
        problems = read_problems(source, need_answers=True, reading=reading_from(column, generators.task))
        rows, _ = run_in_memory(greedy_work(generators, problems_to_test(problems, source), chosen))
        metrics = answer_metrics(rows)
    else:
        scoring = Scoring(model, weights=weights)
        try:
            card = scoring.checked_card()
        except ConfigError as error:
            raise ConfigError(f"{error}. To evaluate a policy, give its --task") from None
        if card.kind != "prm" or settings:
            raise ConfigError("with no --task, MODEL must be a PRM, and takes no KEY=VALUE")
        rows = score_in_memory(scoring, read_labelled(source, reading_from(column)))
        metrics = processbench_f1(rows, threshold, card.pooling)
    if out:
        write_records(out, rows)
    print_metrics(metrics, as_json)


def search(
    model: ModelName,
    prm: ScorerName,
    problems: Problems,
    task: TaskName,
    settings: Settings = None,
    weights: Weights = None,
    out: Answers = None,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Solve each problem by beam search: MODEL proposes steps, and PRM keeps the best.

    Example: mshep search runs/lab/sft runs/lab/prm lab:test beams=2 branches=4 max_new_tokens=64 --task lab
    """
    chosen = settings_from(_Search, settings)
    generators = Generators([model], load_task(task), chosen.engine)
    refuse_looking_ahead(generators.task.step_rule, "beam search")
    scoring = Scoring(prm, "prm", generators.task, weights=weights)
    scoring.checked_card()
    if out:
        check_records_file(out, problems)
    rows = read_problems(problems, need_answers=not out, reading=reading_from(column, generators.task))
    beams, _ = run_in_memory(search_work(generators, scoring, problems_to_test(rows, problems), chosen, seed))
    best = distinct_problems(beams)  # Each problem's best beam comes first.
    if out:
        write_records(out, best)
    generated_tokens = sum(solution.row()["generated_tokens"] for solution in best)
    print_metrics({**answer_metrics(best), "generated_tokens": generated_tokens}, as_json)
