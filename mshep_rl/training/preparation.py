"""Turns solutions into the examples that a reward model is trained on."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mshep_rl.labeling import warn_if_lopsided
from mshep_rl.records import Solution
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.tasks import Task
from mshep_rl.training import validation
from mshep_rl.training.examples import in_chunks, one_ahead, read_all
from mshep_rl.training.guess import guess_task
from mshep_rl.training.settings import OrmTraining, PrmTraining
from mshep_rl.training.targets import Target, outcome, outcome_targets, step_targets

logger = logging.getLogger(__name__)

Settings = PrmTraining | OrmTraining
_EVERY_STEP = OrmTraining(every_step=True)


class Example(NamedTuple):
    encoded: Encoded
    targets: list[Target]
    problem: str


def targets_of(solution: Solution, settings: Settings) -> dict[int, Target]:
    if isinstance(settings, OrmTraining):
        return outcome_targets(solution, settings)
    return outcome_targets(solution, _EVERY_STEP) if settings.is_implicit else step_targets(solution, settings)


def make_examples(
    solutions: Sequence[Solution], settings: Settings, encode: Encoder, limit: int, counts: Counter[str]
) -> Iterator[Example]:
    """Past `limit` tokens, a PRM keeps the whole steps that fit, and an ORM nothing. So no label ever shifts."""
    counts.update(empty=0, too_long=0, shortened=0)

    def tokenize(chunk: Sequence[Solution]) -> list[tuple[Solution, dict[int, Target], Encoded]]:
        supervised = [(row, targets) for row in chunk if (targets := targets_of(row, settings))]
        counts["empty"] += len(chunk) - len(supervised)
        encoded = encode.many([(row.problem, row.steps[: max(targets) + 1]) for row, targets in supervised])
        return [(row, targets, whole) for (row, targets), whole in zip(supervised, encoded, strict=True)]

    for tokenized in one_ahead(tokenize, in_chunks(solutions)):
        for solution, targets, whole in tokenized:
            steps = [step for step in targets if whole.positions[step] < limit]
            if len(steps) < len(targets) and not (steps and settings.needs_step_labels):
                counts["too_long"] += 1
                continue
            counts["shortened"] += len(steps) < len(targets)
            positions = [whole.positions[step] for step in steps]
            ids = array("i", whole.ids[: positions[-1] + 1])
            starts = [whole.starts[step] for step in steps] if whole.starts else []
            yield Example(Encoded(ids, positions, starts), [targets[step] for step in steps], solution.problem)
    if counts["too_long"] or counts["shortened"]:
        logger.warning(
            "Of %d solutions, %d are left out and %d lose their last steps, because they pass %d tokens.",
            *(len(solutions), counts["too_long"], counts["shortened"], limit),
        )


@dataclass
class Preparation:
    """Makes the examples, and keeps what is known only to a rank that has read the solutions."""

    solutions: Iterable[Solution]
    task: Task | None
    settings: Settings
    held_out: list[Solution] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def examples(self, encode: Encoder, limit: int) -> Iterator[Example]:
        rows = read_all(self.solutions)
        self.task = task = self.task or guess_task(rows)
        if self.settings.needs_step_labels:
            usable = [row for row in rows if not row.too_long]
        else:
            usable = [row.model_copy(update={"correct": outcome(row, task)}) for row in rows]
            warn_if_lopsided(usable, lambda solution: [bool(solution.correct)], "outcome labels", task)
        training, self.held_out = validation.split_by_problem(usable, self.settings.validation_share)
        for solution in self.held_out:  # Bad input must not wait until the training is over.
            targets_of(solution, self.settings)
        yield from make_examples(training, self.settings, encode, limit, self.counts)
        self.counts["unlabelled"] = len(rows) - len(usable)
