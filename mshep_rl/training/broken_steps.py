"""Makes bad steps for a PRM to learn from, by breaking one step of a right solution."""

import logging
import random
from collections.abc import Mapping, Sequence

from mshep_rl.edits import BreakingEdit, Edited, edit_each, is_right
from mshep_rl.errors import DataError
from mshep_rl.records import TURN_FIELDS, Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_OF_A_BROKEN_STEP = {"labels": False, "soft_labels": 0.0, "hits": 0, "rollouts": 0, "sources": "graded", "ratings": -1}


def broken_copies(solutions: Sequence[Solution], amounts: Mapping[BreakingEdit, float], task: Task) -> list[Solution]:
    """Returns up to `amounts[kind]` broken copies for each right solution. The same solutions give the same copies."""
    right = [row for row in solutions if row.labels and is_right(row)]
    copies = []
    for kind, amount in sorted(amounts.items()):
        rng = random.Random(kind)
        whole, rest = divmod(round(amount * len(right)), max(len(right), 1))
        chosen = right * whole + rng.sample(right, rest)
        own = [_labelled(edited) for edited in edit_each(kind, chosen, right, task, rng)]
        if not own:
            raise DataError(
                f"broken_steps.{kind} adds nothing: of {len(right)} solutions whose steps are all labelled good, "
                f"{len(chosen)} were tried, and none has a step that this edit would surely break"
            )
        logger.info("%s broke a step in %d copies of the %d right solutions.", kind, len(own), len(right))
        copies += own
    return copies


def _labelled(edited: Edited) -> Solution:
    """Ends the solution at its broken step, since nothing is known of later ones. Earlier ones keep their labels."""
    whole = edited.solution.model_dump(include={"steps", *TURN_FIELDS}, exclude_none=True)
    fields = {name: values[: edited.step + 1] for name, values in whole.items()}
    for name, bad in _OF_A_BROKEN_STEP.items():
        values = getattr(edited.original, name)
        if values is not None:
            fields[name] = [*values[: edited.step], bad]
    return edited.solution.model_copy(update=fields)
