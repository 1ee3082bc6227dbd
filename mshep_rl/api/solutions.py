"""The single stages, on records in memory. Each takes the keys of its stage in a recipe as keyword arguments."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from mshep_rl import config
from mshep_rl.data import Reading, read_problems, read_solutions
from mshep_rl.data.formats import Want, to_records
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.evaluation import pools_of
from mshep_rl.evaluation.verification import with_weights
from mshep_rl.generation import Engine, deduplicate, load_generator, sample_solutions, seed_for
from mshep_rl.generation.generators import Generators
from mshep_rl.generation.sampling import Sample
from mshep_rl.labeling import label_solutions, warn_if_lopsided
from mshep_rl.labeling.losses import warn_of_losses, warn_of_settings
from mshep_rl.labeling.models import load_models
from mshep_rl.labeling.settings import Label
from mshep_rl.labeling.to_file import check_before_the_cost, with_references
from mshep_rl.records import Pooling, Problem, Solution, by_problem, distinct_problems
from mshep_rl.runtime import progress
from mshep_rl.runtime.files import locked
from mshep_rl.runtime.progress import shown
from mshep_rl.scoring.card import Description, Kind
from mshep_rl.scoring.loading import ScorerSource, load_scorer
from mshep_rl.scoring.windows import for_task
from mshep_rl.tasks import Task, TaskSource, load_task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.checkpoints import check_new_or_unfinished

Rows = str | Path | Iterable[Problem | Mapping[str, Any]]
"""A source such as a file, or records, or dicts in any format that the readers know."""

logger = logging.getLogger(__name__)

_CHECKED_PROBLEMS = 16
"""So many problems show, before any is labelled, whether the completions will have room."""


def sample(
    model: str | Path,
    problems: Rows,
    task: TaskSource,
    *,
    keep_duplicates: bool = False,
    seed: int = 0,
    **settings: Any,
) -> list[Solution]:
    """Returns `n` solutions to each problem, cut into steps and graded.

    Equal solutions become one record, with their number as its `copies`, unless `keep_duplicates` is set.
    """
    chosen, loaded = config.validate(Sample, settings, "sample"), load_task(task)
    rows = distinct_problems(_read(problems, "problems", loaded))[: chosen.problems]
    solutions: list[Solution] = []
    with shown():
        for number, name in enumerate((model, *chosen.models)):
            with closing(load_generator(name, loaded, chosen.engine)) as generator:
                solutions += sample_solutions(generator, rows, chosen.n, chosen, seed_for(seed, number), "solutions")
    solutions = [row for group in by_problem(solutions) for row in group]
    return solutions if keep_duplicates else deduplicate(solutions)


def label(
    model: str | Path | None, solutions: Rows, task: TaskSource, *, seed: int = 0, **settings: Any
) -> list[Solution]:
    """Returns the solutions with `labels`. `model` completes the prefixes, and may be None for a method without any."""
    chosen, loaded = config.validate(Label, settings, "label"), load_task(task)
    if chosen.completer:
        raise ConfigError("completer is a key of recipes: here, `model` is the completer")
    rows = [row for group in by_problem(_read(solutions, "solutions", loaded))[: chosen.problems] for row in group]
    engine = chosen.engine or Engine()
    with shown():
        if model is None:
            warn_of_settings(chosen)
        else:
            check_before_the_cost(Generators([model], loaded, engine), by_problem(rows)[:_CHECKED_PROBLEMS], chosen)
        with closing(load_models(model, loaded, engine, chosen)) as models:
            advance = progress.counter("steps", sum(len(row.steps) for row in rows))
            labelled, ledger = label_solutions(models, with_references(rows, chosen), chosen, seed, advance)
        warn_of_losses(ledger, chosen)
        warn_if_lopsided(labelled, lambda row: row.labels or [], "step labels", loaded)
    return labelled


def train_rm(
    model: str | Path,
    solutions: Rows,
    task: TaskSource | None = None,
    *,
    out: str | Path,
    kind: Kind = "prm",
    seed: int = 0,
    **settings: Any,
) -> Path:
    """Trains a reward model from `model`, and returns the folder `out` that holds it. Interrupted, it resumes."""
    from mshep_rl.training.reward_model import train_reward_model

    if kind not in ("prm", "orm"):
        raise ConfigError(f"kind is {kind!r}: use prm or orm")
    chosen = (
        config.validate(PrmTraining, settings, kind) if kind == "prm" else config.validate(OrmTraining, settings, kind)
    )
    folder, loaded = Path(out).expanduser(), load_task(task) if task else None
    check_new_or_unfinished(folder)
    rows = _read(solutions, "solutions", loaded)
    with shown(), locked(folder.resolve()):
        train_reward_model(model, rows, loaded, chosen, seed, folder)
    return folder


def score(
    scorer: ScorerSource, solutions: Rows, task: TaskSource | None = None, *, kind: Kind | None = None
) -> list[Solution]:
    """Returns the solutions with `step_scores` or, from an ORM, with `score`."""
    return _scored(scorer, solutions, load_task(task) if task else None, kind)[0]


def rerank(
    scorer: ScorerSource,
    solutions: Rows,
    task: TaskSource | None = None,
    *,
    kind: Kind | None = None,
    pooling: Pooling | None = None,
) -> list[Solution]:
    """Returns each problem's best-scored solution among those that state an answer, or else its first solution.

    Step scores become one score as the scorer's card says, unless `pooling` is given. A function's default is `min`.
    """
    loaded = load_task(task) if task else None
    scored, card = _scored(scorer, solutions, loaded, kind)
    kind, pooling = card.kind, pooling or card.pooling
    best = []
    for pool, rows in zip(
        pools_of(with_weights(scored, [kind], pooling), loaded or Task(), [kind], pooling),
        by_problem(scored),
        strict=True,
    ):
        index = pool.choices()[kind] or 0
        best.append(rows[index].model_copy(update={"correct": pool.candidates[index].correct}))
    return best


def _scored(
    source: ScorerSource, solutions: Rows, task: Task | None, kind: Kind | None
) -> tuple[list[Solution], Description]:
    scorer = load_scorer(source, kind)
    by_the_task = for_task(scorer, task)
    try:
        scorer.card.check(source, scorer.card.kind, task.step_rule if task else None)
        reading = Reading(split=scorer.card.split if scorer.card.step_rule else None)
        with shown():
            rows = _read(solutions, "solutions", task, reading)
            return by_the_task.score_solutions(rows, "solutions"), scorer.card
    finally:
        if scorer is not source:
            by_the_task.close()


def _read(rows: Rows, want: Want, task: Task | None, reading: Reading | None = None) -> list[Any]:
    reading = (reading or Reading()).for_task(task)
    if isinstance(rows, str | Path):
        return read_problems(rows, reading=reading) if want == "problems" else read_solutions(rows, reading=reading)
    kind, records = Problem if want == "problems" else Solution, list[Problem]()
    notes: dict[str, None] = {}
    for number, row in enumerate(rows, 1):
        if isinstance(row, kind) and not reading.answers_as_given:
            records.append(row)
            continue
        try:
            _, fields = to_records(
                row.row() if isinstance(row, Problem) else dict(row), want, reading, notes.setdefault
            )
            records += map(kind.model_validate, fields)
        except (TypeError, ValueError) as error:
            raise DataError(f"row {number}: {error}") from None
    for note in notes:
        logger.warning("In some rows, %s.", note)
    return records
