"""Measures labelling's progress by the completions drawn, since most problems finish together, near the end."""

from collections.abc import Callable, Mapping

from mshep_rl.generation import Request
from mshep_rl.generation.interface import Advance
from mshep_rl.labeling.pool import Pool
from mshep_rl.labeling.prefixes import Prefix


class Meter:
    """Counts a problem's steps as done in proportion to the share of its completions that have been drawn."""

    def __init__(self, advance: Callable[[float], None] | None) -> None:
        self._advance = advance
        self._counted: dict[Pool, float] = {}
        self._owed = 0.0
        """Steps that are counted, and not yet reported."""

    def start_round(self, asked: Mapping[Pool, Mapping[Prefix, Request]]) -> Advance:
        """Returns the function that reports the round's work, bit by bit, as its completions finish."""
        if (advance := self._advance) is None:
            return None
        sizes = {pool: sum(request.n for request in requests.values()) for pool, requests in asked.items()}
        for pool, size in sizes.items():
            counted = self._counted.get(pool, 0.0)
            share_of_the_rest = size / (pool.expected_completions() - pool.ledger.completions)
            self._count(pool, counted + share_of_the_rest * (pool.ledger.steps - counted))
        each = self._owed / sum(sizes.values())

        def on_completions(count: int) -> None:
            self._owed -= each * count
            advance(each * count)

        return on_completions

    def finish(self, pool: Pool) -> None:
        """Reports all that is left of a problem that needs no more completions."""
        self._count(pool, pool.ledger.steps)
        del self._counted[pool]
        if self._advance:
            self._advance(self._owed)
        self._owed = 0.0

    def _count(self, pool: Pool, steps: float) -> None:
        self._owed += steps - self._counted.get(pool, 0.0)
        self._counted[pool] = steps
