"""The interface of a scorer, and the scorer that calls a user's function."""

import hashlib
import inspect
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from mshep_rl.config import user_code
from mshep_rl.data.digests import model_digest
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.records import Solution
from mshep_rl.runtime import progress, time_limit
from mshep_rl.scoring.card import Card, Description

Item = tuple[str, Sequence[str]]
"""A problem, and the steps of a solution."""

UserScorer = Any
"""A user's function `score(problem, steps)`, or their object or class with a method `score(items)`."""

FUNCTION_PREFIX = "function-"
"""The start of a user's function's `content`. That digest misses any models that it loads, so its URL counts too."""

_ITEMS_AT_ONCE = 64


class Scorer(Protocol):
    """Anything that scores a batch of solutions."""

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns one list for each (problem, steps): a score for each step, or from an ORM a single score."""
        ...


class TooLong(DataError):
    """A solution passes the reward model's context. It is never cut, since that would drop steps."""


class LoadedScorer(ABC):
    """The scorer that `load_scorer` returns. It checks its scores: each is finite, and there is one for each step."""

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
        return [self._with_scores(solution, scores.get(item)) for solution, item in zip(solutions, items, strict=True)]

    def content(self) -> str:
        """Returns a digest of what its scores depend on. A server is known by it, and not by its address."""
        described = self.card.model_dump(mode="json", exclude={"weights"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps([described, self._sources()], sort_keys=True).encode()).hexdigest()[:32]

    def close(self) -> None:  # noqa: B027
        """Closes any connections."""

    def _sources(self) -> list[str]:
        """Returns the digests of its code or its weights."""
        if not (isinstance(self.card, Card) and self.card.weights):
            return [f"{type(self).__module__}:{type(self).__qualname__}"]
        models = [self.card.weights]
        if self.card.encoding and self.card.encoding.new_readout().saves_more_models:
            models += sorted(str(path.parent) for path in Path(self.card.weights).glob("*/config.json"))
        return [model_digest(model) for model in models]

    def _score_distinct(self, items: Sequence[Item], what: str | None, skip_too_long: bool) -> dict[Item, list[float]]:
        """Returns the scores by item. Only a model in this process can skip the items that are too long."""
        scores: list[list[float]] = []
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            if what:
                progress.report(what, start, len(items))
            scores += self.score(items[start : start + _ITEMS_AT_ONCE])
        if what:
            progress.report(what, len(items), len(items))
        return dict(zip(items, scores, strict=True))

    def _with_scores(self, solution: Solution, scores: list[float] | None) -> Solution:
        if self.card.kind == "orm":
            return solution.model_copy(update={"score": scores[0] if scores else None})
        return solution.model_copy(update={"step_scores": scores, "step_pooling": self.card.pooling})


class FunctionScorer(LoadedScorer):
    """A scorer that the user wrote. Its failures and unusable results are errors that name it and the solution."""

    def __init__(self, name: str, scorer: UserScorer, card: Description) -> None:
        check_user_scorer(name, scorer)
        self.card = card
        self._name = name
        self._given = scorer
        with user_code.blame(name, "being built"):
            self._scorer: UserScorer = scorer() if inspect.isclass(scorer) else scorer
        self.takes_batches = hasattr(self._scorer, "score")

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns the user's scores. A PRM is never asked about a solution with no steps."""
        asked = [index for index, (_, steps) in enumerate(items) if steps or self.card.kind == "orm"]
        results = self._call([items[index] for index in asked]) if asked else []
        scores: list[list[float]] = [[] for _ in items]
        for index, result in zip(asked, results, strict=True):
            _, steps = items[index]
            with user_code.blame(self._name, _describe(items[index])):
                scores[index] = self._checked(result, len(steps))
        return scores

    def content(self) -> str:
        return FUNCTION_PREFIX + super().content()

    def _sources(self) -> list[str]:
        with suppress(ConfigError):
            if user_code.is_function_name(self._name) and user_code.find(self._name) is self._given:
                return [user_code.digest(self._name)]
        # An object that no name leads to cannot be recognised again, so it counts as new each time.
        return [self._name, uuid.uuid4().hex]

    def _call(self, items: list[Item]) -> list[object]:
        items = [(problem, list(steps)) for problem, steps in items]  # The user's code may change its own copies.
        if self.takes_batches:
            with user_code.blame(self._name, f"{len(items)} solutions, of which the first is {_describe(items[0])}"):
                results = list(time_limit.call(self._name, self._scorer.score, items))
                if len(results) != len(items):
                    raise ValueError(f"it returned {len(results)} results")
            return results
        results = []
        for item in items:
            with user_code.blame(self._name, _describe(item)):
                results.append(time_limit.call(self._name, self._scorer, *item))
        return results

    def _checked(self, result: object, steps: int) -> list[float]:
        """Returns the result as scores. An ORM may give one number, or one for each step, of which the last counts."""
        if self.card.kind == "prm":
            return user_code.one_number_a_step(result, steps)
        values = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(values, list | tuple):
            values = [values]
        expected = 1 if len(values) == 1 else max(steps, 1)
        return user_code.one_number_a_step(values, expected)[-1:]


def check_user_scorer(name: str, scorer: UserScorer) -> None:
    """Refuses what cannot be called as a scorer, without building it."""
    if not hasattr(scorer, "score"):
        user_code.check_call(name, "problem", "steps", function=scorer)
    elif inspect.isclass(scorer):
        user_code.check_call(name, function=scorer)
    else:
        user_code.check_call(f"{name}.score", "items", function=scorer.score)


def _describe(item: Item) -> str:
    problem, steps = item
    return f"the problem {problem[:60]!r}, with the solution {''.join(steps)[:60]!r}"
