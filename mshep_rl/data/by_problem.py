"""Writes a file problem by problem, so that interrupted work resumes at the first problem that the file lacks."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from mshep_rl.data.appending import appending
from mshep_rl.records import Solution
from mshep_rl.runtime import progress

logger = logging.getLogger(__name__)

ProblemResult = tuple[list[Solution], dict[str, Any]]
"""One problem's rows, and its share of the counts."""
AddProgress = Callable[[float], None] | None


class Problems(Protocol):
    """The rows of each problem, in a fixed order."""

    @property
    def digest(self) -> str: ...

    def __len__(self) -> int: ...

    def starting_at(self, first: int) -> Iterator[list[Any]]: ...


def write_by_problem(
    out: Path,
    identity: dict[str, Any],
    groups: Problems,
    work: Callable[[Iterator[list[Any]], int, AddProgress], Iterator[ProblemResult]],
    unit: str,
    sizes: Sequence[int],
) -> dict[str, Any]:
    """Appends the problems that `out` lacks, and returns the counts of the whole file.

    `work` is given those problems and their number. Progress is counted in `unit`, of which `sizes` has each problem's.
    """
    with appending(out, identity | {"input": groups.digest[:16]}) as output:
        if output.done:
            logger.info("%s has %d of its %d problems already.", out.name, output.done, len(groups))
        totals, last = Counter(output.totals), time.monotonic()
        advance = progress.counter(unit, sum(sizes), done=sum(sizes[: output.done]))
        results = work(groups.starting_at(output.done), len(groups) - output.done, advance)
        with closing(results):  # type: ignore[type-var]
            for rows, counts in results:
                now = time.monotonic()
                totals.update(counts | {"seconds": now - last})
                last = now
                output.add(rows, dict(totals))
        advance(sum(sizes))  # A worker's last report may still be on its way.
    return dict(totals) | {"seconds": round(totals["seconds"], 1)}
