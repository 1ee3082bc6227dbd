"""Samples whole solutions, cuts them into steps and grades them.

`sample_in_memory` and `sample_to_file` make training data. `candidates_work` draws the candidates to evaluate.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from pydantic import PositiveInt

from mshep_rl.config import RawConfig, SampleCount
from mshep_rl.data.resumable import AddProgress, Groups, Totals, UnitResult, Work, in_shards, run_in_memory, run_to_file
from mshep_rl.errors import DataError
from mshep_rl.generation.engine import Engine, Generators
from mshep_rl.generation.interface import BATCHES_A_ROUND, Advance, Completion, Generator, Request, Sampling, seed_for
from mshep_rl.generation.workers import Load, Units
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import SOLUTION_FIELDS, Problem, Solution, by_problem, step_fields
from mshep_rl.steps.split import ONE_STEP_WARNING
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)


class Sample(Sampling):
    """The settings for sampling the solutions that reward models learn from."""

    problems: PositiveInt | None = None
    """Sample for only the first so many problems."""
    n: SampleCount = 15
    """Solutions to each problem, from each model."""
    models: tuple[str, ...] = ()
    """Further models to sample from, for a mixed pool."""
    engine: Engine | None = None
    """An engine in place of the recipe's."""

    def generators(self, model: str | Path, task: Task, workers: int = 1) -> Generators:
        """Returns `model` and the further models, under these settings' own engine."""
        return Generators([model, *self.models], task, self.engine or Engine(), workers)


class Ask(NamedTuple):
    """A problem, and the number of candidates to draw for it."""

    problem: Problem
    n: int


def sample_in_memory(
    generators: Generators, problems: Iterable[Problem], settings: Sample, seed: int, keep_duplicates: bool = False
) -> list[Solution]:
    """Returns the solutions that `sample_to_file` would write, with only one model of a pool loaded at a time."""
    groups = by_problem(problems)[: settings.problems]
    work = _sampling_work(generators, groups, settings, seed, keep_duplicates, in_turn=True)
    solutions, totals = run_in_memory(work)
    _warn_of_single_steps(totals)
    return solutions


def sample_to_file(
    generators: Generators,
    problems: Iterable[Problem],
    settings: Sample,
    seed: int,
    out: Path,
    keep_duplicates: bool = False,
) -> dict[str, float]:
    """Writes `settings.n` solutions to each problem from each model, or resumes that.

    Returns the seconds and the counts of `_counted`. A file from the first release may lack `generated_tokens`.
    """
    identity = settings.model_dump(mode="json", exclude={"batch_size", "engine", "models"})
    identity |= generators.identity() | {"seed": seed, "keep_duplicates": keep_duplicates}
    with closing(Groups(problems, Problem, settings.problems)) as groups:
        work = _sampling_work(generators, groups, settings, seed, keep_duplicates, in_turn=False)
        totals = run_to_file(work, out, identity | {"input": groups.digest})
    _warn_of_single_steps(totals)
    del totals.counts["one_step"]
    return {**totals.counts, "seconds": totals.seconds}


def candidates_work(generators: Generators, asks: Sequence[Ask], sampling: Sampling, seed: int, what: str) -> Work:
    """Returns the work of drawing graded candidates from one model, duplicates included. `what` names them.

    The problems count by their place, so two of them may have one id.
    """
    sizes = [ask.n for ask in asks]
    shard_size = _shard_size(sampling, max(sizes, default=1))

    def process(loaded: list[Generator], own_asks: Iterable[Ask], advance: AddProgress) -> Iterator[UnitResult]:
        for shard in in_shards(own_asks, shard_size):
            for n, alike in groupby(shard, key=lambda ask: ask.n):
                problems = [ask.problem for ask in alike]
                solutions = sample_solutions(loaded[0], problems, n, sampling, seed, advance=advance)
                yield from map(UnitResult, in_shards(solutions, n))

    return Work(generators.distribute(generators.for_workers().loaded, process, asks, shard_size), what, sizes)


def sample_solutions(
    generator: Generator,
    problems: Sequence[Problem],
    n: int,
    sampling: Sampling,
    seed: int = 0,
    advance: Advance = None,
) -> list[Solution]:
    """Returns `n` graded solutions to each problem from a loaded generator, duplicates included."""
    return _graded(problems, _complete(generator, problems, n, sampling, seed, advance), generator.task)


def deduplicate(solutions: Iterable[Solution]) -> list[Solution]:
    """Keeps the first of each set of equal solutions, with their number as its `copies`."""
    alike: dict[tuple[str, object, bool], list[Solution]] = {}
    for solution in solutions:
        content = solution.episode if solution.is_episode else solution.text
        alike.setdefault((solution.id, content, solution.cut_off), []).append(solution)
    return [
        first.model_copy(update={"copies": first.copies + sum(row.copies for row in others)}) if others else first
        for first, *others in alike.values()
    ]


def shared_fields(problem: Problem, task: Task) -> RawConfig:
    """Returns the fields that a new solution takes from its problem. Only a checker may need the worked solution."""
    left_out = set(SOLUTION_FIELDS) if task.checker else {"solution", *SOLUTION_FIELDS}
    return problem.model_dump(exclude=left_out)


def _sampling_work(
    generators: Generators,
    groups: Units[list[Problem]],
    settings: Sample,
    seed: int,
    keep_duplicates: bool,
    in_turn: bool,
) -> Work:
    """Returns the work of sampling. If the models work `in_turn`, no problem is finished before the last one runs."""
    shard_size = len(groups) if in_turn else _shard_size(settings, settings.n)
    names = [Path(model).name if Path(model).is_dir() else str(model) for model in generators.models]
    if len(set(names)) < len(names):  # The folders may be runs/a/sft and runs/b/sft.
        names = list(map(str, generators.models))

    def process(
        loaded: Iterable[Generator], own: Iterable[list[Problem]], advance: AddProgress
    ) -> Iterator[UnitResult]:
        for problems in in_shards((group[0] for group in own), shard_size):
            pools: dict[str, list[Solution]] = {problem.id: [] for problem in problems}
            tokens = dict.fromkeys(pools, 0)
            for number, generator in enumerate(loaded):
                drawn = _complete(generator, problems, settings.n, settings, seed_for(seed, number), advance)
                for problem, completions in zip(problems, drawn, strict=True):
                    tokens[problem.id] += sum(completion.generated_tokens for completion in completions)
                for solution in _graded(problems, drawn, generator.task):
                    if len(names) > 1:
                        solution = solution.model_copy(update={"generator": names[number]})
                    pools[solution.id].append(solution)
            for problem in problems:
                yield _counted(pools[problem.id], tokens[problem.id], keep_duplicates)

    load: Load[Iterable[Generator]] = generators.loaded_in_turn if in_turn else generators.for_workers().loaded
    results = generators.distribute(load, process, groups, shard_size)
    return Work(results, "solutions", sizes=[settings.n * len(names)] * len(groups))


def _shard_size(sampling: Sampling, n: int) -> int:
    """Returns how many problems a generator is handed at once, for `n` solutions to each."""
    return math.ceil(BATCHES_A_ROUND * sampling.batch_limit() / n)


def _complete(
    generator: Generator, problems: Sequence[Problem], n: int, sampling: Sampling, seed: int, advance: Advance
) -> list[list[Completion]]:
    """Returns `n` completions of each problem, and refuses a problem that leaves no room for them."""
    requests = [Request(problem.problem, n=n, seed=seed_for(seed, problem.id), row=problem) for problem in problems]
    drawn = generator.generate(requests, sampling, advance)
    for problem, completions in zip(problems, drawn, strict=True):
        if not completions:
            raise DataError(
                f"problem {problem.id} ({problem.problem[:60]!r}) and max_new_tokens={sampling.max_new_tokens} "
                "together pass the model's context"
            )
    return drawn


def _graded(problems: Sequence[Problem], drawn: Sequence[Sequence[Completion]], task: Task) -> list[Solution]:
    """Returns each problem's completions as solutions, cut into steps and graded where the task can."""
    solutions = []
    timeouts = 0
    for problem, completions in zip(problems, drawn, strict=True):
        shared = shared_fields(problem, task)
        for completion in completions:
            if completion.episode:
                solutions.append(Solution(**shared, **completion.episode.fields()))
                continue
            correct = None
            if task.can_check(problem):
                verdict = task.check(problem, completion.text, completion.cut_off)
                correct = verdict.correct
                timeouts += verdict.reason == "timeout"
            own = step_fields(task.split(completion.text)) | {"correct": correct, "cut_off": completion.cut_off}
            if task.is_still_thinking(completion.text):  # A later stage may not know that the prompt opened it.
                own["answered"] = False
            solutions.append(Solution(**shared, **own))
    warn_of_timeouts(timeouts, len(solutions))
    return solutions


def _counted(sampled: list[Solution], generated_tokens: int, keep_duplicates: bool) -> UnitResult:
    """Returns the rows to keep of one problem's samples, with their counts."""
    written = sampled if keep_duplicates else deduplicate(sampled)
    counts = {
        "problems": 1,
        "sampled": len(sampled),
        "written": len(written),
        "correct": sum(bool(solution.correct) for solution in sampled),
        "one_step": sum(len(solution.steps) == 1 and not solution.is_episode for solution in sampled),
        "cut_off": sum(solution.cut_off for solution in sampled),
        "generated_tokens": generated_tokens,
    }
    return UnitResult(written, counts)


def _warn_of_single_steps(totals: Totals) -> None:
    one_step, sampled = totals.counts["one_step"], totals.counts["sampled"]
    if 2 * one_step > sampled:
        logger.warning("%d of %d responses %s", one_step, sampled, ONE_STEP_WARNING)
