"""The strategy `adaptive`: the search of `fast`, with no more completions than a problem's solve rate calls for."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mshep_rl.errors import DataError
from mshep_rl.generation import Completion, Request
from mshep_rl.generation.solutions import shared_fields
from mshep_rl.labeling.prefixes import Prefix
from mshep_rl.labeling.problem import ProblemState
from mshep_rl.labeling.settings import Labeling
from mshep_rl.records import Solution, cut_into
from mshep_rl.tasks import Task

_RATES = (np.arange(1000) + 0.5) / 1000


@lru_cache(2**16)
def misses_needed(right: int, wrong: int, share_left: float, error_rate: float, n: int) -> int:
    """Returns the fewest misses in a row, up to `n`, that a good prefix has with a chance of at most `error_rate`.

    The solve rate p has a uniform prior, and has given so many `right` and `wrong` solutions. Errors are taken to be
    spread evenly over the steps, so a good prefix with `share_left` of them to go has the value p ** share_left.
    """
    log_posterior = right * np.log(_RATES) + wrong * np.log1p(-_RATES)
    posterior, miss = np.exp(log_posterior - log_posterior.max()), 1 - _RATES**share_left
    return next((count for count in range(1, n) if np.average(miss**count, weights=posterior) <= error_rate), n)


class AdaptiveState(ProblemState):
    def __init__(self, solutions: Sequence[Solution], task: Task, settings: Labeling, seed: int) -> None:
        super().__init__(solutions, task, settings, seed)
        self._adaptive, self._given = settings.adaptive, len(solutions)
        self._texts = {row.text.strip() for row in solutions}
        self._bare = Prefix()
        """The problem with no step. Its hits and rollouts give the solve rate."""
        self._first_row[self._bare] = 0
        self._must_draw = bool(self._adaptive.draws) and not all(self._correct)
        if not self._must_draw:
            self._bare.hits = sum(row.copies for row, right in zip(solutions, self._correct, strict=True) if right)
            self._bare.rollouts = sum(row.copies for row in solutions)
        self._planned = 0
        if self._adaptive.guided:
            self._take_scores()

    def _take_scores(self) -> None:
        for solution, chain in zip(self._solutions, self._chains, strict=True):
            if solution.step_scores is None:
                raise DataError(
                    f"adaptive.guided needs `step_scores`, which problem {solution.id} lacks: run `mshep score`"
                )
            for prefix, score in zip(chain, solution.step_scores, strict=False):
                prefix.score = score

    @property
    def _is_skipped(self) -> bool:
        """A problem that is too long is not: its solutions are marked as that."""
        return self._adaptive.skip_unsolved and not self._bare.hits and not self._bare.too_long

    @property
    def _tries_left(self) -> int:
        """A problem is unsolved after N tries. With fewer, a file of one solution each would lose its wrong ones."""
        if self._adaptive.draws or not self._is_skipped:
            return 0
        return max(self._settings.n - self._bare.rollouts, 0)

    def requests(self) -> dict[Prefix, Request]:
        if self._must_draw:
            return {self._bare: self._request(self._bare, self._adaptive.draws)}
        if self._is_skipped:
            return {self._bare: self._request(self._bare, 1)} if self._tries_left else {}
        self._plan()
        return super().requests()

    def completions_left(self) -> float:
        return super().completions_left() + (self._adaptive.draws if self._must_draw else self._tries_left)

    def _plan(self) -> None:
        """Sets the misses that prove each new prefix bad. A shared one gets those of its longest solution."""
        right, wrong = self._bare.hits, self._bare.rollouts - self._bare.hits
        for row in range(self._planned, len(self._chains)):
            chain = [] if row in self._checked else self._chains[row]
            for done, prefix in enumerate(chain, 1):
                share_left = 1 - done / (len(chain) + 1)
                misses = misses_needed(right, wrong, share_left, self._adaptive.error_rate, self._settings.n)
                if not prefix.rollouts:
                    prefix.misses_needed = max(misses, prefix.misses_needed or 0)
        self._planned = len(self._chains)

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        self._must_draw = False
        super().record(prefix, completions)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        super()._learn(prefix, completion, correct)
        text = prefix.text + completion.text
        has_room = len(self._solutions) - self._given < self._adaptive.keep_rollouts
        is_a_failed_try = self._is_skipped and not self._adaptive.draws
        if has_room and not is_a_failed_try and not completion.cut_off and text.strip() not in self._texts:
            self._texts.add(text.strip())
            fields = shared_fields(self._solutions[self._first_row[prefix]], self._task)
            self._add(Solution(**fields, **cut_into(self._task.split(text)), from_rollout=True), correct)

    def finish(self) -> list[Solution]:
        if self._is_skipped:
            self.ledger.unsolved_problems, self.ledger.dropped_solutions = int(self._given > 0), self._given
            return []
        kept = self._solutions[self._given :]
        self.ledger.kept_rollouts = len(kept)
        self.ledger.solutions += len(kept)
        self.ledger.steps += sum(len(row.steps) for row in kept)
        return super().finish()
