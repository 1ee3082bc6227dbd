"""Turns solutions into the examples that a reward model is trained on, and puts those in order."""

import hashlib
import logging
import math
import random
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import NamedTuple, TypedDict, TypeVar

from mshep_rl.data.formats.math_shepherd import NUMBERING
from mshep_rl.labeling.warnings import warn_if_lopsided
from mshep_rl.records import Solution, wording
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.readouts.interface import Target, target_error
from mshep_rl.steps import split_steps
from mshep_rl.tasks import Task
from mshep_rl.training.broken_steps import broken_copies
from mshep_rl.training.examples import in_chunks, one_ahead, read_all
from mshep_rl.training.settings import OrmTraining, PrmTraining, RewardTraining

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_VALIDATION_PROBLEMS = 1000
_ROWS_FOR_A_GUESS = 2000
_SHORT_SHARE = 0.3
"""The share of the problems that a curriculum counts as short."""


class Example(NamedTuple):
    """One solution, as it is trained on. A checkpoint knows its examples by this class's repr."""

    encoded: Encoded
    targets: list[Target]
    """One for each of the encoded positions."""
    problem: str


class SolutionCounts(TypedDict):
    """The solutions that a reward model was not trained on in full."""

    empty: int
    """Those with no step that has a target."""
    too_long: int
    """Those that were left out for passing the limit on tokens."""
    shortened: int
    """Those that lost their last steps to that limit."""
    unlabelled: int
    """Those that were too long to be labelled."""


class Preparation:
    """Makes the examples, and keeps what is known only to a rank that has read the solutions."""

    def __init__(self, solutions: Iterable[Solution], task: Task | None, settings: RewardTraining) -> None:
        self._solutions = solutions
        self._settings = settings
        self._needs_step_labels = settings.needs_step_labels
        self.task = task
        self.has_episodes = False
        self.held_out: list[Solution] = []
        self.counts = SolutionCounts(empty=0, too_long=0, shortened=0, unlabelled=0)

    def examples(self, encoder: Encoder, limit: int) -> Iterator[Example]:
        """Reads the solutions, holds some out, and yields the others as examples of at most `limit` tokens."""
        rows = read_all(self._solutions)
        self.has_episodes = any(row.is_episode for row in rows)
        if self.has_episodes:
            self._settings.trained_encoding.check_for_episodes()
        if not self.task:
            rule = guess_step_rule(rows)
            logger.info("With no --task, the model records the step rule that its data looks like: %s.", rule)
            self.task = Task(step_rule=rule)
        if self._needs_step_labels:
            usable = [row for row in rows if not row.too_long]
        else:
            usable = [row.model_copy(update={"correct": outcome(row, self.task)}) for row in rows]
            warn_if_lopsided(usable, lambda solution: [bool(solution.correct)], "outcome labels", self.task)
        self.counts["unlabelled"] = len(rows) - len(usable)
        training, self.held_out = split_by_problem(usable, self._settings.validation_share)
        for solution in self.held_out:  # Bad input must not wait until the training is over.
            self._targets(solution)
        if isinstance(self._settings, PrmTraining) and self._settings.broken_steps:
            training += broken_copies(training, self._settings.broken_steps, self.task)
        yield from self._encode(training, encoder, limit)
        too_long, shortened = self.counts["too_long"], self.counts["shortened"]
        if too_long or shortened:
            logger.warning(
                f"Of {len(training)} solutions, {too_long} are left out and {shortened} lose their last steps, "
                f"because they pass {limit} tokens."
            )

    def _targets(self, solution: Solution) -> dict[int, Target]:
        settings = self._settings
        if isinstance(settings, PrmTraining) and self._needs_step_labels:
            return step_targets(solution, settings)
        return outcome_targets(solution, every_step=not isinstance(settings, OrmTraining) or settings.every_step)

    def _encode(self, solutions: Sequence[Solution], encoder: Encoder, limit: int) -> Iterator[Example]:
        def tokenize(chunk: Sequence[Solution]) -> list[tuple[Solution, dict[int, Target], Encoded]]:
            with_targets = [(row, self._targets(row)) for row in chunk]
            supervised = [(row, targets) for row, targets in with_targets if targets]
            self.counts["empty"] += len(chunk) - len(supervised)
            encoded = encoder.many([_up_to(row, max(targets)) for row, targets in supervised])
            return [(row, targets, whole) for (row, targets), whole in zip(supervised, encoded, strict=True)]

        for solution, targets, whole in chain.from_iterable(one_ahead(tokenize, in_chunks(solutions))):
            steps = [step for step in targets if whole.positions[step] < limit]
            if len(steps) < len(targets):
                # Step labels still hold for the whole steps that fit, but an outcome needs the solution's end.
                if not (steps and self._needs_step_labels):
                    self.counts["too_long"] += 1
                    continue
                self.counts["shortened"] += 1
            positions = [whole.positions[step] for step in steps]
            starts = [whole.starts[step] for step in steps] if whole.starts else []
            encoded = Encoded(array("i", whole.ids[: positions[-1] + 1]), positions, starts)
            yield Example(encoded, [targets[step] for step in steps], solution.problem)


def _up_to(solution: Solution, last_step: int) -> tuple[str, Sequence[str]]:
    problem, steps = solution.for_scorer()
    return problem, steps[: last_step + 1]


def step_targets(solution: Solution, settings: PrmTraining) -> dict[int, Target]:
    """Returns a PRM's targets by the index of their step. A step that is missing has no loss."""
    if solution.labels is None:
        raise target_error(solution, "has no `labels`: run `mshep label` first")
    targets = settings.label_kind.targets(solution)
    if settings.until_first_bad and False in solution.labels:
        targets = targets[: solution.labels.index(False) + 1]
    sources = solution.sources or ["full"] * len(solution.steps)
    return {step: target for step, target in enumerate(targets) if settings.inferred or sources[step] != "inferred"}


def outcome_targets(solution: Solution, *, every_step: bool) -> dict[int, Target]:
    """Returns the solution's outcome as the target of its last step, or of every step."""
    steps = range(len(solution.steps))
    target = (float(bool(solution.correct)), float(not solution.correct))
    return dict.fromkeys(steps if every_step else steps[-1:], target)


def outcome(solution: Solution, task: Task) -> bool:
    """Says whether a solution is right: as it records, or else by its gold answer, or else by its last step's label.

    In Math-Shepherd's data, that label is the outcome.
    """
    if solution.correct is not None:
        return solution.correct
    if task.can_check(solution):
        return task.check(solution, solution.text, solution.cut_off).correct
    if not solution.labels:
        raise target_error(solution, "has no `correct`, no gold answer and no `labels`")
    return solution.labels[-1]


def split_by_problem(solutions: Sequence[Solution], share: float) -> tuple[list[Solution], list[Solution]]:
    """Returns the solutions for training and for validation. No problem gets into both, under any id or spelling."""
    wordings = {problem: wording(problem) for problem in {row.problem for row in solutions}}
    last_spellings = {wordings[row.problem]: row.problem for row in solutions}

    def digest(key: str) -> bytes:
        return hashlib.sha256(" ".join(last_spellings[key].casefold().split()).encode()).digest()

    count = min(int(share * len(last_spellings)), _MOST_VALIDATION_PROBLEMS)
    held_out = set(sorted(last_spellings, key=digest)[:count])
    training = [row for row in solutions if wordings[row.problem] not in held_out]
    validation = [row for row in solutions if wordings[row.problem] in held_out]
    return training, validation


def guess_step_rule(solutions: Sequence[Solution]) -> str:
    """Returns the rule that gives back the steps of the most solutions. A tie goes to `line`."""
    rows = solutions[:: 1 + len(solutions) // _ROWS_FOR_A_GUESS]
    rows = [row for row in rows if not row.is_episode]  # No rule has cut an agent's turns.
    numbered = sum(bool(row.steps and NUMBERING.match(row.steps[0])) for row in rows)
    if 2 * numbered > len(rows):
        return "marker"
    tasks = [Task(step_rule="line"), Task(step_rule="paragraph")]
    return max(tasks, key=lambda task: sum(_cuts_alike(row, task) for row in rows)).step_rule


def _cuts_alike(solution: Solution, task: Task) -> bool:
    again = split_steps("".join(map(task.continuable, solution.steps)), task.step_rule)
    return [step.strip() for step in again] == [step.strip() for step in solution.steps]


def curriculum(
    problems: Sequence[Sequence[T]], length: Callable[[T], int], share: float, seed: int, count: int
) -> list[T]:
    """Returns `count` examples: the first `share` from the problems whose examples are shortest, the rest from all.

    One outcome says little about each of many steps, so an ORM learns sooner from short solutions. A problem's
    solutions stay together, so that what they share cancels in a batch's gradient, and what makes one wrong is left.
    """
    rng = random.Random(seed)

    def epochs(pool: Sequence[Sequence[T]]) -> Iterator[T]:
        while pool:
            yield from chain.from_iterable(rng.sample(pool, len(pool)))

    by_length = sorted(problems, key=lambda examples: fmean(map(length, examples)))
    short_problems = by_length[: math.ceil(_SHORT_SHARE * len(problems))]
    first = list(islice(epochs(short_problems), int(share * count)))
    return [*first, *islice(epochs(problems), count - len(first))]
