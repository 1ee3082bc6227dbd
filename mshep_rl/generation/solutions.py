"""Samples whole solutions, cuts them into steps and grades them."""

from collections.abc import Iterable, Sequence

from mshep_rl import progress
from mshep_rl.generation.interface import Generator, Request, Sampling
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import PER_STEP_FIELDS, Problem, Solution

# A problem may come from a file of solutions; what was known of those does not hold for the new ones.
_OF_ANOTHER_SOLUTION = {"solution", "steps", "correct", "cut_off", "score", "n_rollouts", *PER_STEP_FIELDS}


def sample_solutions(
    generator: Generator, problems: Sequence[Problem], n: int, sampling: Sampling, what: str = "solutions"
) -> list[Solution]:
    """`n` solutions for each problem, duplicates kept. `correct` is None where there is no gold answer."""
    repeated = [problem for problem in problems for _ in range(n)]
    requests = [Request(problem.problem) for problem in repeated]
    completions = generator.generate(requests, sampling, progress.counter(what, len(requests)))
    task, solutions, timeouts = generator.task, [], 0
    for problem, completion in zip(repeated, completions, strict=True):
        verdict = task.judge(completion.text, problem.answer, completion.cut_off) if problem.answer else None
        timeouts += verdict is not None and verdict.reason == "timeout"
        solutions.append(
            Solution(
                **problem.model_dump(exclude=_OF_ANOTHER_SOLUTION),
                steps=task.split(completion.text),
                correct=verdict.correct if verdict else None,
                cut_off=completion.cut_off,
            )
        )
    warn_of_timeouts(timeouts, len(solutions))
    return solutions


def deduplicate(solutions: Iterable[Solution]) -> list[Solution]:
    distinct: dict[tuple[str, str, bool], Solution] = {}
    for solution in solutions:
        distinct.setdefault((solution.id, solution.text, solution.cut_off), solution)
    return list(distinct.values())
