"""Samples whole solutions, cuts them into steps and grades them."""

from collections.abc import Iterable, Sequence
from typing import Any

from mshep_rl.errors import DataError
from mshep_rl.generation.interface import Advance, Generator, Request, Sampling, seed_for
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import OF_ONE_SOLUTION, Problem, Solution, cut_into
from mshep_rl.runtime import progress
from mshep_rl.tasks import Task


def sample_solutions(
    generator: Generator,
    problems: Sequence[Problem],
    n: int,
    sampling: Sampling,
    seed: int = 0,
    what: str | None = None,
    advance: Advance = None,
) -> list[Solution]:
    """`n` solutions for each problem, duplicates kept. `what` names them in the progress display.

    A caller with a display of its own gives `advance` in place of `what`.
    """
    requests = [Request(problem.problem, n=n, seed=seed_for(seed, problem.id)) for problem in problems]
    drawn = generator.generate(requests, sampling, progress.counter(what, n * len(requests)) if what else advance)
    task, solutions, timeouts = generator.task, [], 0
    for problem, completions in zip(problems, drawn, strict=True):
        if not completions:
            raise DataError(
                f"problem {problem.id} ({problem.problem[:60]!r}) and max_new_tokens={sampling.max_new_tokens} "
                "together pass the model's context"
            )
        shared = shared_fields(problem, task)
        for completion in completions:
            verdict = task.check(problem, completion.text, completion.cut_off) if task.can_check(problem) else None
            timeouts += verdict is not None and verdict.reason == "timeout"
            correct = verdict.correct if verdict else None
            own = cut_into(task.split(completion.text)) | {"correct": correct, "cut_off": completion.cut_off}
            if task.is_still_thinking(completion.text):  # A later stage may not know that the prompt opened it.
                own["answered"] = False
            solutions.append(Solution(**shared, **own))
    warn_of_timeouts(timeouts, len(solutions))
    return solutions


def shared_fields(problem: Problem, task: Task) -> dict[str, Any]:
    """Returns the fields that a new solution takes from its problem. Only a checker may need the worked solution."""
    left_out = set(OF_ONE_SOLUTION) if task.checker else {"solution", *OF_ONE_SOLUTION}
    return problem.model_dump(exclude=left_out)


def deduplicate(solutions: Iterable[Solution]) -> list[Solution]:
    """Keeps the first of each set of equal solutions, with their number as its `copies`."""
    alike: dict[tuple[str, str, bool], list[Solution]] = {}
    for solution in solutions:
        alike.setdefault((solution.id, solution.text, solution.cut_off), []).append(solution)
    return [
        first.model_copy(update={"copies": first.copies + sum(row.copies for row in others)}) if others else first
        for first, *others in alike.values()
    ]
