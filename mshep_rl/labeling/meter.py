"""Measures labelling's progress by the completions drawn, since most problems finish together, near the end."""

import math
from collections.abc import Callable, Mapping

from mshep_rl.generation import Request
from mshep_rl.generation.interface import Advance
from mshep_rl.labeling.prefixes import Prefix
from mshep_rl.labeling.problem import ProblemState


class Meter:
    """Counts a problem's steps as done in proportion to the work that its completions have taken."""

    def __init__(self, advance: Callable[[float], None] | None, completer_remembers: bool) -> None:
        """With a completer that remembers, a problem's first completions cost most, since later ones follow them.

        The work is then taken to grow as the square root of the completions.
        """
        self._advance, self._completer_remembers = advance, completer_remembers
        self._shares: dict[ProblemState, float] = {}
        """For each unfinished problem, the share of its completions that has been counted."""
        self._unreported = 0.0

    def start_round(self, asked: Mapping[ProblemState, Mapping[Prefix, Request]]) -> Advance:
        """Returns the function that reports the round's work, bit by bit, as its completions finish."""
        if (advance := self._advance) is None:
            return None
        sizes = {state: sum(request.n for request in requests.values()) for state, requests in asked.items()}
        for state, size in sizes.items():
            share = self._shares.get(state, 0.0)
            self._count(state, share + (1 - share) * size / state.completions_left())
        each = self._unreported / sum(sizes.values())

        def on_completions(count: int) -> None:
            self._unreported -= each * count
            advance(each * count)

        return on_completions

    def finish(self, state: ProblemState) -> None:
        """Reports all that is left of a problem that needs no more completions."""
        self._count(state, 1.0)
        del self._shares[state]
        if self._advance:
            self._advance(self._unreported)
        self._unreported = 0.0

    def _count(self, state: ProblemState, share: float) -> None:
        self._unreported += state.ledger.steps * (self._work(share) - self._work(self._shares.get(state, 0.0)))
        self._shares[state] = share

    def _work(self, share: float) -> float:
        return math.sqrt(share) if self._completer_remembers else share
