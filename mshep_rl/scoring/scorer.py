"""What a scorer is."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from mshep_rl.data.digests import model_digest
from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.runtime import progress
from mshep_rl.scoring.card import Card, Description

Item = tuple[str, Sequence[str]]
"""A problem, and the steps of a solution."""

OF_A_FUNCTION = "function-"
"""Starts the content of a user's function. That cannot cover the models which it loads, so its URL counts too."""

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
            update: dict[str, Any] = {"step_scores": row, "step_pooling": self.card.pooling}
            if self.card.kind == "orm":
                update = {"score": row[0] if row else None}
            scored.append(solution.model_copy(update=update))
        return scored

    def content(self) -> str:
        """Returns a digest of what its scores depend on. A server is known by it, and not by its address."""
        described = self.card.model_dump(mode="json", exclude={"weights"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps([described, self._sources()], sort_keys=True).encode()).hexdigest()[:32]

    def _sources(self) -> list[str]:
        """Returns the digests of its code or its weights. An implicit PRM's folder holds a second model."""
        if not (isinstance(self.card, Card) and self.card.weights):
            return [f"{type(self).__module__}:{type(self).__qualname__}"]
        folder = Path(self.card.weights)
        inner = sorted(path.parent for path in folder.glob("*/config.json")) if self.card.is_implicit else []
        return [model_digest(model) for model in [self.card.weights, *map(str, inner)]]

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
