"""What a scorer is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from mshep_rl import progress
from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Description

Item = tuple[str, Sequence[str]]
"""A problem, and the steps of a solution."""

_ITEMS_AT_ONCE = 64


class Scorer(Protocol):
    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns one list for each (problem, steps): a score for each step, or from an ORM a single score."""
        ...


class TooLong(DataError):
    """A solution passes the reward model's context. It is never cut, since that would drop steps."""


class LoadedScorer(ABC):
    """What `load_scorer` returns. It checks its scores: each is finite, and there is one for each step."""

    card: Description

    @abstractmethod
    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns one list for each (problem, steps): a score for each step, or from an ORM a single score."""

    def score_solutions(
        self, solutions: Sequence[Solution], what: str | None = None, skip_too_long: bool = False
    ) -> list[Solution]:
        """Returns the solutions with `step_scores` or, from an ORM, `score`. A solution that is skipped gets None.

        `what` names them in the progress display.
        """
        items = [(solution.problem, tuple(solution.steps)) for solution in solutions]
        scores = self._score_distinct(list(dict.fromkeys(items)), what, skip_too_long)
        scored = []
        for solution, item in zip(solutions, items, strict=True):
            row = scores.get(item)
            update = {"step_scores": row} if self.card.kind == "prm" else {"score": row[0] if row else None}
            scored.append(solution.model_copy(update=update))
        return scored

    def close(self) -> None:  # noqa: B027
        """Gives back any connections."""

    def _score_distinct(self, items: Sequence[Item], what: str | None, skip_too_long: bool) -> dict[Item, list[float]]:
        scores: list[list[float]] = []
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            if what:
                progress.report(what, start, len(items))
            scores += self.score(items[start : start + _ITEMS_AT_ONCE])
        if what:
            progress.report(what, len(items), len(items))
        return dict(zip(items, scores, strict=True))
