"""Labels each step by completing the solution from there."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from mshep_rl.generation import Generator, Request
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.meter import Meter
from mshep_rl.labeling.pool import Pool
from mshep_rl.labeling.prefixes import Prefix
from mshep_rl.labeling.settings import Labeling
from mshep_rl.records import Solution, by_problem

BATCHES_A_ROUND = 8
"""Enough for the generator to sort its rows by length, and for one short batch not to matter."""


def label_problems(
    completer: Generator,
    problems: Iterable[Sequence[Solution]],
    labeling: Labeling,
    seed: int = 0,
    advance: Callable[[float], None] | None = None,
) -> Iterator[tuple[list[Solution], Ledger]]:
    """For each problem's solutions, in order: the same with their labels, and what that cost.

    It works in rounds. As problems finish, new ones take their place, so stopping early leaves no batch short.
    `advance` hears of the work as it is done, in steps. Its amounts add up to the steps of all the solutions.
    """
    waiting, size = iter(problems), BATCHES_A_ROUND * labeling.batch_size
    pools: deque[Pool] = deque()
    asked: dict[Pool, dict[Prefix, Request]] = {}
    meter = Meter(advance, getattr(completer, "remembers", False))
    while True:
        count = sum(request.n for requests in asked.values() for request in requests.values())
        # The second bound is on the finished problems that wait their turn behind a slow one.
        while count < size and len(pools) < 32 * size and (solutions := next(waiting, None)) is not None:
            pools.append(pool := Pool(solutions, completer.task, labeling, seed))
            if requests := pool.requests():
                asked[pool] = requests
                count += sum(request.n for request in requests.values())
            else:
                meter.finish(pool)
        if not pools:
            return
        batch = [(pool, prefix, request) for pool, requests in asked.items() for prefix, request in requests.items()]
        drawn = (
            completer.generate([request for *_, request in batch], labeling, meter.start_round(asked)) if batch else []
        )
        for (pool, prefix, _), completions in zip(batch, drawn, strict=True):
            pool.hear(prefix, completions)
        for pool in list(asked):
            if requests := pool.requests():
                asked[pool] = requests
            else:
                del asked[pool]
                meter.finish(pool)
        while pools and pools[0] not in asked:
            pool = pools.popleft()
            yield pool.finish(), pool.ledger


def label_solutions(
    completer: Generator, solutions: Iterable[Solution], labeling: Labeling, seed: int = 0
) -> tuple[list[Solution], Ledger]:
    """In memory. The solutions come back grouped by problem."""
    started = time.monotonic()
    results = list(label_problems(completer, by_problem(solutions), labeling, seed))
    total = sum((ledger for _, ledger in results), Ledger(seconds=time.monotonic() - started))
    return [solution for solutions, _ in results for solution in solutions], total
