"""Scores a solution that is too long for its reward model in overlapping windows, each with the whole problem."""

import logging
from collections.abc import Sequence

from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_SHRINK = 0.85
"""What is too long is tried again at this share of its length. A try that fails costs no forward pass."""


def for_task(scorer: LoadedScorer, task: Task | None) -> LoadedScorer:
    """Returns the scorer with the task's rule for what lies past its context."""
    return WindowedScorer(scorer) if task and task.past_context == "window" else scorer


class WindowScores(list[float]):
    """Scores for which the model did not see the whole solution at once."""


class WindowedScorer(LoadedScorer):
    """A scorer that takes solutions of any length. One that fits the context gets the scores that it always would."""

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
            logger.warning(
                "%d of %d solutions passed the %s's context, and were scored in windows.",
                self._windowed,
                self._scored,
                self.card.kind.upper(),
            )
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
