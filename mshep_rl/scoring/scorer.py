"""The interface of a scorer, the scorer that calls a user's function, and scoring past a context in windows."""

import hashlib
import inspect
import json
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from mshep_rl.config import user_code
from mshep_rl.data.resumable import in_shards
from mshep_rl.errors import ConfigError, DataError, MshepError, RewardError
from mshep_rl.records import Solution
from mshep_rl.runtime import progress, time_limit
from mshep_rl.scoring.card import Description
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Item = tuple[str, Sequence[str]]
"""A problem, and the steps of a solution."""
Results = dict[int, list[float] | MshepError]
"""The scores of some items, or the errors in their place, by the items' indices."""
UserScorer = Any
"""A user's function `score(problem, steps)`, or their object or class with a method `score(items)`."""

FUNCTION_PREFIX = "function-"
"""The start of a user's function's `content`. That digest misses any models that it loads, so its URL counts too."""

_ITEMS_AT_ONCE = 64
_SHRINK = 0.85
"""A window that is too long is tried again at this share of its length. A try that fails costs no forward pass."""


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
    context_length: int | None = None
    """The most tokens that it reads, if it is a model in this process."""
    batches = 0
    """The number of such a model's forward passes so far."""
    asleep = False
    """Whether such a model's weights are waiting in host memory."""
    takes_batches = True
    """Whether one call scores many items. If not, a server can drop unwanted work after each item."""

    @abstractmethod
    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns one list for each (problem, steps): a score for each step, or from an ORM a single score."""

    def score_solutions(
        self, solutions: Sequence[Solution], what: str | None = None, skip_too_long: bool = False
    ) -> list[Solution]:
        """Returns the solutions with `step_scores` or, from an ORM, `score`. A solution that is skipped gets None.

        `what` names them in the progress display. Only a model in this process can skip those that are too long.
        """
        for is_episode in {solution.is_episode for solution in solutions}:
            self.card.check_turns(is_episode)
        items = [solution.for_scorer() for solution in solutions]
        distinct = list(dict.fromkeys(items))
        advance = progress.counter(what, len(distinct)) if what else lambda _: None
        scores: dict[Item, list[float]] = {}
        for results in self._batches(distinct):
            for index, result in results.items():
                if not isinstance(result, MshepError):
                    scores[distinct[index]] = result
                elif not (skip_too_long and isinstance(result, TooLong)):
                    raise result
            advance(len(results))
        return [self._with_scores(solution, scores.get(item)) for solution, item in zip(solutions, items, strict=True)]

    def score_each(self, items: Sequence[Item], is_wanted: Callable[[int], bool]) -> Iterator[Results]:
        """Yields each batch's results as it finishes, for a server. An item that fails harms no other.

        It leaves out an item if `is_wanted` refuses its index by the time of its batch.
        """
        for batch in in_shards(filter(is_wanted, range(len(items))), _ITEMS_AT_ONCE if self.takes_batches else 1):
            try:
                yield dict(zip(batch, self.score([items[index] for index in batch]), strict=True))
            except MshepError as error:
                # After a time-out, to try each item again could take the whole limit for each.
                if len(batch) == 1 or isinstance(error, time_limit.TimedOut):
                    yield dict.fromkeys(batch, RewardError(str(error)))
                    continue
                for index in filter(is_wanted, batch):
                    yield {index: self._score_alone(items[index])}

    def content(self) -> str:
        """Returns a digest of what its scores depend on. A server is known by it, and not by its address."""
        described = self.card.model_dump(mode="json", exclude={"weights"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps([described, self.sources()], sort_keys=True).encode()).hexdigest()[:32]

    def sources(self) -> list[str]:
        """Returns the digests of its code, or of each of its models."""
        return [f"{type(self).__module__}:{type(self).__qualname__}"]

    def sleep(self) -> None:  # noqa: B027
        """Moves any weights to host memory, which frees their GPU until `wake_up`."""

    def wake_up(self) -> None:  # noqa: B027
        """Moves any weights back to their device."""

    def close(self) -> None:  # noqa: B027
        """Closes any connections."""

    def _batches(self, items: Sequence[Item]) -> Iterator[Results]:
        """Yields the results of all the items. Unlike `score_each`, it may raise the first error."""
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            yield dict(enumerate(self.score(items[start : start + _ITEMS_AT_ONCE]), start))

    def _score_alone(self, item: Item) -> list[float] | RewardError:
        try:
            return self.score([item])[0]
        except MshepError as error:
            return RewardError(str(error))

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

    def sources(self) -> list[str]:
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


def for_task(scorer: LoadedScorer, task: Task | None) -> LoadedScorer:
    """Returns the scorer with the task's rule for what lies past its context."""
    return WindowedScorer(scorer) if task and task.past_context == "window" else scorer


class WindowScores(list[float]):
    """Scores for which the model did not see the whole solution at once."""


class WindowedScorer(LoadedScorer):
    """A scorer that reads a solution which is too long in overlapping windows, each with the whole problem."""

    def __init__(self, scorer: LoadedScorer) -> None:
        self.card = scorer.card
        self._scorer = scorer
        self._scored = 0
        self._windowed = 0

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        rows = self._score_by_halves(items)
        self._scored += len(rows)
        self._windowed += sum(isinstance(row, WindowScores) for row in rows)
        return rows

    def close(self) -> None:
        if self._windowed:
            count, kind = f"{self._windowed} of {self._scored}", self.card.kind.upper()
            logger.warning("%s solutions passed the %s's context, and were scored in windows.", count, kind)
        self._scorer.close()

    def _score_by_halves(self, items: Sequence[Item]) -> list[list[float]]:
        """Splits a batch that is refused until each solution that is too long stands alone."""
        try:
            return self._scorer.score(items)
        except TooLong:
            if len(items) > 1:
                middle = len(items) // 2
                return self._score_by_halves(items[:middle]) + self._score_by_halves(items[middle:])
        problem, steps = items[0]
        if self.card.kind == "prm":
            return [WindowScores(self._score_each_step(problem, steps))]
        return [WindowScores(self._score_end(problem, steps))]

    def _score_each_step(self, problem: str, steps: Sequence[str]) -> list[float]:
        """Scores windows that are as long as fit. Each starts in the middle of the last, and adds its new steps."""
        scores: list[float] = []
        start = 0
        while len(scores) < len(steps):
            overlap = len(scores) - start
            window = self._score_longest_start(problem, steps[start:], at_least=overlap + 1)
            if window:
                scores += window[overlap:]
            elif overlap == 0:  # The next step alone is too long.
                scores += self._score_end(problem, steps[start : start + 1])
            start = (start + len(scores) + 1) // 2
        return scores

    def _score_longest_start(self, problem: str, steps: Sequence[str], at_least: int) -> list[float] | None:
        """Returns the scores of as many of the first steps as fit, or None if that is fewer than `at_least`."""
        count = len(steps)
        while True:
            try:
                return self._scorer.score([(problem, steps[:count])])[0]
            except TooLong:
                if count == at_least:
                    return None
                count = max(int(count * _SHRINK), at_least)

    def _score_end(self, problem: str, steps: Sequence[str]) -> list[float]:
        """Returns the one score of the solution's end: of its last steps, or if need be of its last characters."""
        while True:
            try:
                return self._scorer.score([(problem, steps)])[0]
            except TooLong:
                text = "".join(steps).strip()
                if len(steps) > 1:
                    steps = steps[-int(len(steps) * _SHRINK) :]
                elif len(text) > 1:
                    steps = [text[-int(len(text) * _SHRINK) :]]
                else:  # The problem alone is too long.
                    raise
