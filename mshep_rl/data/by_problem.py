# TEMPORARY: delete this file once labeling/ uses data/resumable.py.
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from mshep_rl.data import resumable
from mshep_rl.records import Solution

ProblemResult = tuple[list[Solution], dict[str, Any]]
AddProgress = Callable[[float], None] | None


def write_by_problem(
    out: Path,
    identity: dict[str, Any],
    groups: Any,
    work: Callable[[Iterator[list[Any]], int, AddProgress], Iterator[ProblemResult]],
    unit: str,
    sizes: Sequence[int],
) -> dict[str, Any]:
    def results(first: int, advance: resumable.AddProgress) -> Generator[resumable.UnitResult, None, None]:
        for rows, counts in work(groups.starting_at(first), len(groups) - first, advance):
            yield resumable.UnitResult(rows, counts)

    totals = resumable.run_to_file(resumable.Work(results, unit, sizes), out, identity | {"input": groups.digest})
    return {**totals.counts, "seconds": totals.seconds}
