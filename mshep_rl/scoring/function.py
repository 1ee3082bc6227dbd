"""A scorer that the user wrote: a function `score(problem, steps)`, or an object or class with `score(items)`."""

import inspect
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import time_limit
from mshep_rl.scoring.card import Description
from mshep_rl.scoring.scorer import OF_A_FUNCTION, Item, LoadedScorer


def check_scorer(name: str, scorer: Any) -> None:
    """Refuses what cannot be called as a scorer. It builds nothing."""
    if not hasattr(scorer, "score"):
        user_code.check_call(name, "problem", "steps", function=scorer)
    elif inspect.isclass(scorer):
        user_code.check_call(name, function=scorer)
    else:
        user_code.check_call(f"{name}.score", "items", function=scorer.score)


class FunctionScorer(LoadedScorer):
    def __init__(self, name: str, scorer: Any, card: Description) -> None:
        check_scorer(name, scorer)
        self.card, self._name = card, name
        with user_code.blame(name, "being built"):
            self._scorer: Any = scorer() if inspect.isclass(scorer) else scorer
        self._given = scorer
        self.takes_batches = hasattr(self._scorer, "score")

    def content(self) -> str:
        return OF_A_FUNCTION + super().content()

    def _sources(self) -> list[str]:
        """An object that no name leads to cannot be recognised again, so it counts as new each time."""
        with suppress(ConfigError):
            if user_code.is_function_name(self._name) and user_code.find(self._name) is self._given:
                return [user_code.digest(self._name)]
        return [self._name, uuid.uuid4().hex]

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """A PRM is never asked about a solution with no steps."""
        asked = {
            k: (problem, list(steps)) for k, (problem, steps) in enumerate(items) if steps or self.card.kind == "orm"
        }
        results = self._ask(list(asked.values())) if asked else []
        scores: list[list[float]] = [[] for _ in items]
        for k, result in zip(asked, results, strict=True):
            with user_code.blame(self._name, _describe(items[k])):
                scores[k] = self._checked(result, len(items[k][1]))
        return scores

    def _ask(self, items: list[tuple[str, list[str]]]) -> list[Any]:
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

    def _checked(self, result: Any, steps: int) -> list[float]:
        """As an ORM, a function may return one number. Of a number for each step, the last one counts."""
        if self.card.kind == "prm":
            return user_code.one_number_a_step(result, steps)
        values = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(values, list | tuple):
            values = [values]
        return user_code.one_number_a_step(values, 1 if len(values) == 1 else max(steps, 1))[-1:]


def _describe(item: Item) -> str:
    problem, steps = item
    return f"the problem {problem[:60]!r}, with the solution {''.join(steps)[:60]!r}"
