"""Runs a labelling."""

from collections.abc import Iterable
from contextlib import closing

from mshep_rl.generation.generators import Generators
from mshep_rl.labeling import label_solutions, warn_if_lopsided
from mshep_rl.labeling.losses import warn_of_losses, warn_of_settings
from mshep_rl.labeling.models import load_models
from mshep_rl.labeling.settings import Label
from mshep_rl.labeling.to_file import check_before_the_cost, with_references
from mshep_rl.records import Solution, by_problem
from mshep_rl.runtime import progress


def label_in_memory(completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int) -> list[Solution]:
    """Returns the solutions with their labels."""
    problems = by_problem(solutions)[: settings.problems]
    rows = [row for group in problems for row in group]
    model = completer.models[0] if completer.models else None
    if model is None:
        warn_of_settings(settings)
    else:
        check_before_the_cost(completer, problems[:16], settings)
    with closing(load_models(model, completer.task, completer.engine, settings)) as models:
        advance = progress.counter("steps", sum(len(row.steps) for row in rows))
        labelled, ledger = label_solutions(models, with_references(rows, settings), settings, seed, advance)
    warn_of_losses(ledger, settings)
    warn_if_lopsided(labelled, lambda row: row.labels or [], "step labels", completer.task)
    return labelled
