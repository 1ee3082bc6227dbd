"""Applies the edits to records."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mshep_rl.agents.playing import play
from mshep_rl.edits.kinds import BREAKING, HARMLESS, Place
from mshep_rl.errors import ConfigError
from mshep_rl.records import Solution, step_fields, wording
from mshep_rl.tasks import Task


class Edited(NamedTuple):
    """A right solution, before and after one edit."""

    original: Solution
    solution: Solution
    step: int
    """The index of the first step that differs."""


def edited_solution(original: Solution, steps: Sequence[str], task: Task) -> Solution:
    """Returns the record that a scorer reads for these steps, in place of the original's own.

    Every edit becomes a record here, and nowhere else. It has none of the original's grades, labels or scores.
    An episode's edited actions are played in its environment, which answers, pays and grades them anew.
    """
    if original.is_episode:
        if not task.environment:
            raise ConfigError("these are episodes, so editing them needs the task whose `agent` or `gym` played them")
        ((episode, _),) = play(task, [(original, steps)], tokenizer=None)
        played = episode._replace(first_observation=original.first_observation).fields()
        return Solution(**original.model_dump(include={"id", "problem", "answer"}), **original.start_fields, **played)
    return Solution(**original.model_dump(include={"id", "problem", "answer"}), **step_fields(steps))


def is_right(row: Solution) -> bool:
    """Says whether a solution has a verdict or labels, and none of those finds fault with it."""
    verdicts = [*(row.labels or []), *([] if row.correct is None else [row.correct])]
    return bool(verdicts) and all(verdicts)


def edit_each(
    kind: str, rows: Iterable[Solution], others: Sequence[Solution], task: Task, rng: random.Random
) -> Iterator[Edited]:
    """Edits one random step of each row, and passes over a row in which no step suits the edit.

    A step from another problem is taken from `others`. An edit does not suit a turn if the environment then ends the
    episode early, or if the edit should be harmless and the environment answers otherwise.
    """
    edit = (BREAKING | HARMLESS)[kind]
    for row in rows:
        other = rng.choice(others)
        foreign = other.steps[:-1] if wording(other.problem) != wording(row.problem) else []
        indices = range(len(row.steps) - 1)
        for index in rng.sample(indices, len(indices)):
            steps = edit(Place(problem=row.problem, steps=row.steps, index=index, foreign=foreign, rng=rng))
            if not steps:
                continue
            solution = edited_solution(row, steps, task)
            ended_early = len(solution.steps) < len(steps)
            did_harm = kind in HARMLESS and not _answered_alike(row, solution)
            if not (ended_early or did_harm):
                yield Edited(original=row, solution=solution, step=index)
                break


def _answered_alike(original: Solution, edited: Solution) -> bool:
    """Says whether the environment, if there is one, gave both the same observations and rewards."""
    return (original.turn_observations, original.turn_rewards) == (edited.turn_observations, edited.turn_rewards)
