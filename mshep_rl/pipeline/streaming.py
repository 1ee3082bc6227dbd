"""Sampling and labelling from file to file: written as they come, resumable, and on any number of workers."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mshep_rl import lab, progress
from mshep_rl.data import iter_solutions
from mshep_rl.data.appending import appending
from mshep_rl.data.digests import model_digest
from mshep_rl.data.groups import Groups
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generator, deduplicate, load_generator, sample_solutions, seed_for
from mshep_rl.generation.workers import on_workers
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.labeling import Ledger, label_problems, warn_if_lopsided
from mshep_rl.labeling.monte_carlo import BATCHES_A_ROUND
from mshep_rl.labeling.pool import paper_completions
from mshep_rl.pipeline.recipe import Label, Sample
from mshep_rl.records import Problem, Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

DRY_RUN_PROBLEMS = 16

Outcome = tuple[list[Solution], dict[str, Any]]
"""One problem's rows, and its share of the counts."""
Work = Callable[..., Iterator[Outcome]]
"""Takes the generators, the problems' groups of rows and, if its progress is wanted, `advance`."""
AddProgress = Callable[[float], None] | None


@dataclass(frozen=True)
class Crew:
    """Who does the work."""

    models: Sequence[str | Path]
    task: Task
    engine: Engine = field(default_factory=Engine)
    workers: int = 1

    def identity(self) -> dict[str, Any]:
        """All of it that the rows depend on. A run may go on with other workers, or at a server's new address."""
        return {"model": list(map(model_digest, self.models)), "task": self.task.rules, "engine": self.engine.precision}

    def load(self) -> list[Generator]:
        engine = self.engine.with_gpu_share(0.9 / len(self.models)) if self.models[1:] else self.engine
        return [load_generator(model, self.task, engine) for model in self.models]

    def run(
        self, work: Work, problems: Iterator[list[Any]], count: int, shard_size: int, advance: AddProgress = None
    ) -> Iterator[Outcome]:
        if count and self.workers == 1:
            work = partial(work, advance=advance) if advance else work
            with ExitStack() as stack:
                yield from work([stack.enter_context(closing(generator)) for generator in self.load()], problems)
        elif count:
            if self.engine.url:
                raise ConfigError("a server needs no workers: raise engine.concurrency instead")
            # A worker may have another working folder.
            placed = Crew([Path(m).resolve() if Path(m).is_dir() else m for m in self.models], self.task, self.engine)
            shards = _shards(problems, min(shard_size, math.ceil(count / self.workers / 4)))
            yield from on_workers(self.workers, lambda: partial(work, placed.load()), shards, advance)


def sample_to_file(
    crew: Crew, problems: Iterable[Problem], settings: Sample, seed: int, out: Path, keep_duplicates: bool = False
) -> dict[str, Any]:
    """`settings.n` solutions from each of the crew's models."""
    size = math.ceil(BATCHES_A_ROUND * settings.batch_size / settings.n)
    names = [Path(model).name if Path(model).is_dir() else str(model) for model in crew.models]
    if len(set(names)) < len(names):  # As with runs/a/sft and runs/b/sft.
        names = list(map(str, crew.models))

    def work(
        generators: Sequence[Generator], groups: Iterable[list[Problem]], advance: AddProgress
    ) -> Iterator[Outcome]:
        for shard in _shards(iter(groups), size):
            firsts = [group[0] for group in shard]
            pools: dict[str, list[Solution]] = {problem.id: [] for problem in firsts}
            for number, generator in enumerate(generators):
                for row in sample_solutions(
                    generator, firsts, settings.n, settings, seed_for(seed, number), advance=advance
                ):
                    pools[row.id].append(row.model_copy(update={"generator": names[number]}) if names[1:] else row)
            for pool in pools.values():
                kept = pool if keep_duplicates else deduplicate(pool)
                right, cut_off = sum(bool(row.correct) for row in pool), sum(row.cut_off for row in pool)
                yield (
                    kept,
                    {"problems": 1, "sampled": len(pool), "written": len(kept), "correct": right, "cut_off": cut_off},
                )

    with closing(Groups(problems, Problem, settings.problems)) as groups:
        identity = _identity(crew, groups, settings, seed) | {"keep_duplicates": keep_duplicates}
        sizes = [settings.n * len(crew.models)] * len(groups)
        return _write(out, identity, groups, partial(crew.run, work, shard_size=size), "solutions", sizes)


def label_to_file(crew: Crew, solutions: Iterable[Solution], settings: Label, seed: int, out: Path) -> dict[str, Any]:
    """Returns the ledger of the whole file, earlier runs' work included."""
    with closing(Groups(solutions, Solution, settings.problems)) as groups:
        run = partial(crew.run, partial(_label, settings, seed), shard_size=BATCHES_A_ROUND * settings.batch_size)
        sizes = [sum(len(solution.steps) for solution in group) for group in groups.starting_at(0)]
        ledger = Ledger(**_write(out, _identity(crew, groups, settings, seed), groups, run, "steps", sizes))
    _warn(ledger, settings)

    def written() -> Iterable[Solution]:
        return iter_solutions(out) if out.stat().st_size else ()

    warn_if_lopsided(written(), lambda solution: solution.labels or [], "step labels", crew.task)
    oracle = crew.task.oracle
    return ledger.report() | {"oracle_agreement": lab.oracle_agreement(written(), oracle) if oracle else None}


def estimate_labelling(crew: Crew, solutions: Iterable[Solution], settings: Label, seed: int) -> dict[str, Any]:
    """Labels a few problems from all over the input, writes nothing, and scales their cost up by the steps."""
    with closing(Groups(solutions, Solution, settings.problems)) as groups:
        whole = Ledger(problems=len(groups))
        for group in groups.starting_at(0):
            whole.solutions += len(group)
            whole.steps += sum(len(solution.steps) for solution in group)
            whole.paper_completions += paper_completions(group, settings.n)
        count = min(DRY_RUN_PROBLEMS, len(groups))
        sample = [groups[k * len(groups) // count] for k in range(count)]
    with closing(crew.load()[0]) as completer:
        started = time.monotonic()
        part = sum((ledger for _, ledger in label_problems(completer, sample, settings, seed)), Ledger())
        part.seconds = (time.monotonic() - started) / crew.workers
    _warn(part, settings)
    scale = whole.paper_completions / max(part.paper_completions, 1)
    known = {key: value for key, value in asdict(whole).items() if value}
    scaled = {key: round(value * scale) for key, value in asdict(part).items()}
    return {"estimated_from_problems": count} | Ledger(**scaled | known).report()


def _label(
    settings: Label, seed: int, generators: Sequence[Generator], groups: Iterable[list[Solution]], advance: AddProgress
) -> Iterator[Outcome]:
    return ((rows, vars(ledger)) for rows, ledger in label_problems(generators[0], groups, settings, seed, advance))


def _identity(crew: Crew, groups: Groups[Any], settings: Sample | Label, seed: int) -> dict[str, Any]:
    """`batch_size` may change, as it must after running out of memory."""
    own = settings.model_dump(mode="json", exclude={"batch_size", "engine", "models", "completer"})
    return own | crew.identity() | {"seed": seed, "input": groups.digest[:16]}


def _write(
    out: Path,
    identity: dict[str, Any],
    groups: Groups[Any],
    run: Callable[..., Iterator[Outcome]],
    unit: str,
    sizes: Sequence[int],
) -> dict[str, Any]:
    """Appends the problems that `out` lacks. Progress is counted in `unit`, of which `sizes` has each problem's."""
    with appending(out, identity) as output:
        if output.done:
            logger.info("%s has %d of its %d problems already.", out.name, output.done, len(groups))
        totals, last = Counter(output.totals), time.monotonic()
        advance = progress.counter(unit, sum(sizes), done=sum(sizes[: output.done]))
        outcomes = run(groups.starting_at(output.done), len(groups) - output.done, advance=advance)
        with closing(outcomes):  # type: ignore[type-var]
            for rows, counts in outcomes:
                now = time.monotonic()
                totals.update(counts | {"seconds": now - last})
                last = now
                output.add(rows, dict(totals))
        advance(sum(sizes))  # A worker's last report may still be on its way.
    return dict(totals) | {"seconds": round(totals["seconds"], 1)}


def _warn(ledger: Ledger, settings: Label) -> None:
    warn_of_timeouts(ledger.grader_timeouts, ledger.completions + ledger.solutions)
    if ledger.too_long_solutions:
        logger.warning(
            "%d of %d solutions have a prefix that, with max_new_tokens=%d, passes the completer's context. "
            "They get `too_long` and no labels.",
            *(ledger.too_long_solutions, ledger.solutions, settings.max_new_tokens),
        )
    if 10 * ledger.cut_off_completions > ledger.completions:
        logger.warning(
            "%d of %d completions hit max_new_tokens=%d. They count as misses, so good steps may be labelled bad.",
            *(ledger.cut_off_completions, ledger.completions, settings.max_new_tokens),
        )


def _shards(groups: Iterator[list[Any]], size: int) -> Iterator[list[list[Any]]]:
    return iter(lambda: list(islice(groups, size)), [])
