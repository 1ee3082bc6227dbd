"""`mshep evaluate` and `mshep search`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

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
from mshep_rl.cli.console import AsJson, print_figures
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import read_problems, write_records
from mshep_rl.data.held_out import to_test
from mshep_rl.data.readers import Reader
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation import accuracy
from mshep_rl.evaluation.first_errors import processbench_f1
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.evaluation.search import Search, beam_search
from mshep_rl.generation import Engine, Sampling, load_generator, sample_solutions
from mshep_rl.pipeline.recipe import Greedy
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime import progress
from mshep_rl.scoring.loading import describe_scorer, load_scorer
from mshep_rl.scoring.windows import for_task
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
    if task:
        if weights or threshold is not None:
            raise ConfigError("--threshold and --weights are for a PRM, which takes no --task")
        chosen, loaded = settings_from(_Evaluate, settings), load_task(task)
        problems = to_test(read_problems(source, need_answers=True, reading=reading_from(column, loaded)), source)
        with closing(load_generator(model, loaded, chosen.engine)) as generator:
            greedy = Sampling(temperature=0, **chosen.model_dump(exclude={"engine"}))
            rows = sample_solutions(generator, problems, 1, greedy, what="answers")
        figures = _accuracy(rows)
    else:
        try:
            card = describe_scorer(model, weights=weights)
        except ConfigError as error:
            raise ConfigError(f"{error}. To evaluate a policy, give its --task") from None
        if card.kind != "prm" or settings:
            raise ConfigError("with no --task, MODEL must be a PRM, and takes no KEY=VALUE")
        rows = list(Reader(source, "solutions", reading_from(column)).each(_labelled))
        with closing(load_scorer(model, weights=weights)) as scorer:
            rows = scorer.score_solutions(rows, "solutions")
        figures = processbench_f1(rows, threshold, card.pooling)
    if out:
        write_records(out, rows)
    print_figures(figures, as_json)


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
    chosen, loaded = settings_from(_Search, settings), load_task(task)
    refuse_looking_ahead(loaded.step_rule, "beam search")
    describe_scorer(prm, weights=weights).check(prm, "prm", loaded.step_rule)
    if out:
        check_records_file(out, problems)
    rows = to_test(read_problems(problems, need_answers=not out, reading=reading_from(column, loaded)), problems)
    found, advance = list[Solution](), progress.counter("problems", len(rows))
    with closing(load_generator(model, loaded, chosen.engine.with_gpu_share(0.5))) as generator:
        scorer = for_task(load_scorer(prm, weights=weights), loaded)
        searching = chosen.under(scorer.card.pooling)
        for start in range(0, len(rows), chosen.batch_size):
            found += beam_search(generator, scorer.score, rows[start : start + chosen.batch_size], searching, seed)
            advance(len(found) - start)
        scorer.close()
    if out:
        write_records(out, found)
    print_figures(_accuracy(found) | {"generated_tokens": sum(row.row()["generated_tokens"] for row in found)}, as_json)


def _labelled(record: Problem) -> Solution:
    if not isinstance(record, Solution) or record.labels is None:
        raise ValueError("there are no step labels: no `labels`, and no `label` that names the first wrong step")
    return record


def _accuracy(answers: list[Solution]) -> dict[str, Any]:
    figures: dict[str, Any] = {"problems": len(answers), "cut_off": sum(answer.cut_off for answer in answers)}
    if graded := [answer for answer in answers if answer.correct is not None]:
        low, high = wilson(share := accuracy(graded), len(graded))
        figures |= {"accuracy": share, "interval_low": low, "interval_high": high}
    return figures
