"""Samples solutions into a file: written as they come, resumable, and on any number of workers."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from mshep_rl.config import SampleCount
from mshep_rl.data.by_problem import AddProgress, ProblemResult, write_by_problem
from mshep_rl.data.groups import Groups
from mshep_rl.generation.engine import Engine
from mshep_rl.generation.generators import Generators, in_shards
from mshep_rl.generation.interface import BATCHES_A_ROUND, Advance, Completion, Generator, Request, Sampling, seed_for
from mshep_rl.generation.solutions import deduplicate, sample_solutions
from mshep_rl.records import Problem, Solution
from mshep_rl.steps.rules import ONE_STEP

logger = logging.getLogger(__name__)


class Sample(Sampling):
    problems: PositiveInt | None = None
    """Sample for only the first so many problems."""
    n: SampleCount = 15
    """Solutions to each problem, from each model."""
    models: tuple[str, ...] = ()
    """Further models to sample from, for a mixed pool."""
    engine: Engine | None = None
    """An engine in place of the recipe's."""


def sample_to_file(
    source: Generators,
    problems: Iterable[Problem],
    settings: Sample,
    seed: int,
    out: Path,
    keep_duplicates: bool = False,
) -> dict[str, Any]:
    """Writes `settings.n` solutions from each model, and returns the counts."""
    shard_size = math.ceil(BATCHES_A_ROUND * settings.batch_size / settings.n)
    names = [Path(model).name if Path(model).is_dir() else str(model) for model in source.models]
    if len(set(names)) < len(names):  # As with runs/a/sft and runs/b/sft.
        names = list(map(str, source.models))

    def work(
        generators: Sequence[Generator], groups: Iterable[list[Problem]], advance: AddProgress
    ) -> Iterator[ProblemResult]:
        for shard in in_shards(iter(groups), shard_size):
            firsts = [group[0] for group in shard]
            pools: dict[str, list[Solution]] = {problem.id: [] for problem in firsts}
            counted = list(map(_Counted, generators))
            for number, generator in enumerate(counted):
                rows = sample_solutions(
                    generator, firsts, settings.n, settings, seed_for(seed, number), advance=advance
                )
                for row in rows:
                    pools[row.id].append(row.model_copy(update={"generator": names[number]}) if len(names) > 1 else row)
            for place, pool in enumerate(pools.values()):
                kept = pool if keep_duplicates else deduplicate(pool)
                yield kept, _counts(pool, kept) | {"generated_tokens": sum(own.tokens[place] for own in counted)}

    identity = settings.model_dump(mode="json", exclude={"batch_size", "engine", "models"})
    identity |= source.identity() | {"seed": seed, "keep_duplicates": keep_duplicates}
    with closing(Groups(problems, Problem, settings.problems)) as groups:
        sizes = [settings.n * len(source.models)] * len(groups)
        run = partial(source.run, work, shard_size=shard_size)
        counts = write_by_problem(out, identity, groups, run, "solutions", sizes)
    if 2 * (one_step := counts.pop("one_step", 0)) > counts["sampled"]:
        logger.warning("%d of %d responses %s", one_step, counts["sampled"], ONE_STEP)
    return counts


class _Counted:
    """A generator that keeps the number of tokens that it generated for each request of its last call."""

    def __init__(self, generator: Generator) -> None:
        self._generator, self.task, self.tokens = generator, generator.task, list[int]()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        drawn = self._generator.generate(requests, sampling, advance)
        self.tokens = [sum(completion.generated_tokens for completion in own) for own in drawn]
        return drawn

    def close(self) -> None:
        self._generator.close()


def _counts(sampled: list[Solution], written: list[Solution]) -> dict[str, int]:
    return {
        "problems": 1,
        "sampled": len(sampled),
        "written": len(written),
        "correct": sum(bool(row.correct) for row in sampled),
        "one_step": sum(len(row.steps) == 1 for row in sampled),
        "cut_off": sum(row.cut_off for row in sampled),
    }
