"""Scores a solution that is too long for its reward model in overlapping windows, each with the whole problem."""

import logging
from collections.abc import Sequence

from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_SHRINK = 0.85
"""What is too long is tried again at this share of its length. A try that fails costs no forward pass."""


class WindowScores(list[float]):
    """Scores for which the model did not see the whole solution at once."""


def for_task(scorer: LoadedScorer, task: Task | None) -> LoadedScorer:
    """Returns the scorer with the task's rule for what lies past its context."""
    return InWindows(scorer) if task and task.past_context == "window" else scorer


class InWindows(LoadedScorer):
    """A solution that fits gets the scores that it always would."""

    def __init__(self, scorer: LoadedScorer) -> None:
        self._scorer, self.card = scorer, scorer.card
        self._scored = self._past_context = 0

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        rows = self._by_halves(items)
        self._scored += len(rows)
        self._past_context += sum(isinstance(row, WindowScores) for row in rows)
        return rows

    def close(self) -> None:
        if self._past_context:
            logger.warning(
                "%d of %d solutions passed the %s's context, and were scored in windows.",
                *(self._past_context, self._scored, self.card.kind.upper()),
            )
        self._scorer.close()

    def _by_halves(self, items: Sequence[Item]) -> list[list[float]]:
        try:
            return self._scorer.score(items)
        except TooLong:
            if len(items) > 1:
                return self._by_halves(items[: len(items) // 2]) + self._by_halves(items[len(items) // 2 :])
        problem, steps = items[0]
        return [WindowScores(self._each_step(problem, steps) if self.card.kind == "prm" else self._end(problem, steps))]

    def _each_step(self, problem: str, steps: Sequence[str]) -> list[float]:
        """Each window is as long as fits. The next starts in its middle, and scores only the steps that are new."""
        scores: list[float] = []
        start = 0
        while (done := len(scores)) < len(steps):
            if window := self._longest(problem, steps[start:], at_least=done - start + 1):
                scores += window[done - start :]
            elif start == done:
                scores += self._end(problem, steps[start : start + 1])
            start = (start + len(scores) + 1) // 2
        return scores

    def _longest(self, problem: str, steps: Sequence[str], at_least: int) -> list[float] | None:
        """Returns the scores of as many of the first steps as fit. None if that is fewer than `at_least`."""
        count = len(steps)
        while True:
            try:
                return self._scorer.score([(problem, steps[:count])])[0]
            except TooLong:
                if count == at_least:
                    return None
                count = max(int(count * _SHRINK), at_least)

    def _end(self, problem: str, steps: Sequence[str]) -> list[float]:
        """Returns the one score of the solution's end: of its last steps, or if need be of its last characters."""
        while True:
            try:
                return self._scorer.score([(problem, steps)])[0]
            except TooLong:
                if len(steps) > 1:
                    steps = steps[-int(len(steps) * _SHRINK) :]
                elif steps and len(text := steps[0].strip()) > 1:
                    steps = [text[-int(len(text) * _SHRINK) :]]
                else:  # The problem alone is too long.
                    raise
