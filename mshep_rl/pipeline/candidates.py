"""Draws and scores the candidates of `verify`, `evaluate` and RFT: on any number of workers, and resumably.

The work goes to a hidden folder in the stage's own, a problem at a time, so that a rerun takes it up there.
"""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from mshep_rl.data.by_problem import AddProgress, ProblemResult, write_by_problem
from mshep_rl.evaluation.search import Search, search_paths
from mshep_rl.generation import Generator, Sampling, sample_solutions
from mshep_rl.generation.generators import Generators, in_shards
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.models import CpuDtype
from mshep_rl.records import Problem, Solution
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import is_function, load_scorer
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.scoring.windows import for_task
from mshep_rl.tasks import Task

_FOLDER = ".candidates"
_SCORED_AT_ONCE = 1024

Pool = list[Solution]
"""The candidates for one problem."""


@dataclass(frozen=True)
class _InOrder:
    """Problems by their place, since two splits may use one id."""

    groups: Sequence[list[Any]]
    digest: str = ""  # A stage resumes only with the inputs that it began with.

    def __len__(self) -> int:
        return len(self.groups)

    def starting_at(self, first: int) -> Iterator[list[Any]]:
        return iter(self.groups[first:])


def draw(
    source: Generators, asked: Sequence[tuple[Problem, int]], sampling: Sampling, seed: int, out: Path, what: str
) -> list[Pool]:
    """Returns so many graded solutions to each problem. `what` names them, in the progress display and on disk."""
    sizes = [n for _, n in asked]
    shard_size = math.ceil(BATCHES_A_ROUND * sampling.batch_size / max(sizes))

    def work(
        generators: Sequence[Generator], groups: Iterable[list[Any]], advance: AddProgress
    ) -> Iterator[ProblemResult]:
        for shard in in_shards(iter(groups), shard_size):
            for n, alike in groupby(shard, key=lambda pair: pair[1]):
                problems = [problem for problem, _ in alike]
                rows = sample_solutions(generators[0], problems, n, sampling, seed, advance=advance)
                yield from ((pool, {}) for pool in _cut(rows, [n] * len(problems)))

    return _resumed(out, what, list(map(list, asked)), partial(source.run, work, shard_size=shard_size), sizes)


def score(
    scorer: str, kind: Kind, task: Task, cpu_dtype: CpuDtype, workers: int, pools: Sequence[Pool], out: Path
) -> list[Pool]:
    """Returns the pools with this scorer's scores. Only a reward model is loaded on the workers."""
    sizes = list(map(len, pools))
    shard_size = math.ceil(_SCORED_AT_ONCE / max(sizes))

    def load() -> list[LoadedScorer]:
        return [for_task(load_scorer(scorer, kind, cpu_dtype=cpu_dtype), task)]

    def work(scorers: Sequence[LoadedScorer], groups: Iterable[Pool], advance: AddProgress) -> Iterator[ProblemResult]:
        for shard in in_shards(iter(groups), shard_size):
            rows = scorers[0].score_solutions([row for pool in shard for row in pool])
            if advance:
                advance(len(rows))
            yield from ((pool, {}) for pool in _cut(rows, map(len, shard)))

    if is_url(scorer) or is_function(scorer):
        workers = 1
    run = partial(run_sharded, load, work, workers=workers, shard_size=shard_size)
    return _resumed(out, f"{kind.upper()} scores", pools, run, sizes)


def search(
    source: Generators,
    prm: str,
    cpu_dtype: CpuDtype,
    problems: Sequence[Problem],
    settings: Search,
    seed: int,
    out: Path,
) -> list[Solution]:
    """Returns the graded solutions in which the PRM's beam search of each problem ends."""

    with_room = replace(source.for_workers(), engine=source.engine.with_gpu_share(0.5))

    def load() -> list[Any]:
        return [*with_room.load(), for_task(load_scorer(prm, "prm", cpu_dtype=cpu_dtype), source.task)]

    def work(models: Sequence[Any], groups: Iterable[list[Problem]], advance: AddProgress) -> Iterator[ProblemResult]:
        generator, scorer = models
        for shard in in_shards(iter(groups), settings.batch_size):
            own = [problem for (problem,) in shard]
            found = search_paths(generator, scorer.score, own, settings.under(scorer.card.pooling), seed)
            if advance:
                advance(len(found))
            yield from ((paths, {}) for paths in found)

    sharing: dict[str, Any] = {
        "workers": source.workers,
        "shard_size": settings.batch_size,
        "gpus_each": source.engine.gpus,
    }
    run, groups = partial(run_sharded, load, work, **sharing), _InOrder([[problem] for problem in problems])
    write_by_problem(file := out / _FOLDER / "search.jsonl", {}, groups, run, "problems", [1] * len(problems))
    return list(_read(file))


def by_split(pools: Iterable[Pool], problems: dict[str, list[Problem]]) -> dict[str, list[Solution]]:
    """Takes the pools of all splits' problems, in order, and returns each split's solutions."""
    left = iter(pools)
    return {split: [row for pool in islice(left, len(own)) for row in pool] for split, own in problems.items()}


def remove_work(out: Path) -> None:
    shutil.rmtree(out / _FOLDER)


def _resumed(out: Path, what: str, groups: Sequence[list[Any]], run: Any, sizes: list[int]) -> list[Pool]:
    file = out / _FOLDER / f"{what}.jsonl"
    write_by_problem(file, {}, _InOrder(groups), run, what, sizes)
    return _cut(_read(file), sizes)


def _read(file: Path) -> Iterator[Solution]:
    with file.open("rb") as lines:
        yield from (Solution.model_validate(json.loads(line)) for line in lines)


def _cut(rows: Iterable[Solution], sizes: Iterable[int]) -> list[Pool]:
    left = iter(rows)
    return [list(islice(left, size)) for size in sizes]


def run_sharded(load: Any, work: Any, problems: Any, count: int, advance: Any, **sharing: Any) -> Any:  # TEMPORARY
    from contextlib import ExitStack, closing, contextmanager

    from mshep_rl.generation.workers import distribute

    @contextmanager
    def loaded() -> Iterator[list[Any]]:
        with ExitStack() as stack:
            yield [stack.enter_context(closing(model)) for model in load()]

    return distribute(loaded, work, list(problems), **sharing)(0, advance)
