"""The strategy `adaptive`: the search of `fast`, with no more completions than a problem's solve rate calls for."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mshep_rl.errors import DataError
from mshep_rl.generation import Completion, Request
from mshep_rl.generation.sampling import shared_fields
from mshep_rl.labeling.cost import Cost, Outline, total
from mshep_rl.labeling.monte_carlo.problem import Prefix
from mshep_rl.labeling.monte_carlo.settings import MonteCarloSettings
from mshep_rl.labeling.monte_carlo.strategies import Fast, cost_of_searches
from mshep_rl.records import Solution, step_fields
from mshep_rl.tasks import Task

_RATES = (np.arange(1000) + 0.5) / 1000
"""The solve rates over which the posterior is integrated."""


@lru_cache(2**16)
def misses_needed(right: int, wrong: int, share_left: float, error_rate: float, n: int) -> int:
    """Returns the fewest misses in a row, up to `n`, that a good prefix has with a chance of at most `error_rate`.

    The solve rate p has a uniform prior, and has given so many `right` and `wrong` solutions. Errors are taken to be
    spread evenly over the steps, so a good prefix with `share_left` of them to go has the value p ** share_left.
    """
    log_posterior = right * np.log(_RATES) + wrong * np.log1p(-_RATES)
    posterior = np.exp(log_posterior - log_posterior.max())
    chance_of_a_miss = 1 - _RATES**share_left
    for count in range(1, n):
        if np.average(chance_of_a_miss**count, weights=posterior) <= error_rate:
            return count
    return n


class Adaptive(Fast):
    """Finds the problem's solve rate, and then searches as `Fast` does, with fewer misses to prove a prefix bad.

    It may leave out a problem that is never solved, and keep some completions as further solutions.
    """

    def __init__(self, solutions: Sequence[Solution], task: Task, settings: MonteCarloSettings, seed: int) -> None:
        super().__init__(solutions, task, settings, seed)
        self._adaptive = settings.adaptive
        self._given_rows = len(solutions)
        self._planned_rows = 0
        self._texts = {solution.text.strip() for solution in solutions}
        self._bare = Prefix()
        """The problem with no step. Its hits and rollouts give the solve rate."""
        if self._rows:
            self._first_row[self._bare] = self._rows[0]
        self._must_draw = bool(self._adaptive.draws) and not all(row.correct for row in self._rows)
        if not self._must_draw:
            self._bare.hits = sum(row.solution.copies for row in self._rows if row.correct)
            self._bare.rollouts = sum(row.solution.copies for row in self._rows)
        if self._adaptive.guided:
            self._take_scores()

    def requests(self) -> dict[Prefix, Request]:
        """Asks for completions of the bare problem until its solve rate is known, and only then for the searches."""
        if self._must_draw:
            return {self._bare: self._request(self._bare, self._adaptive.draws)}
        if self._is_unsolved:
            return {self._bare: self._request(self._bare, 1)} if self._tries_left else {}
        self._plan()
        return super().requests()

    @classmethod
    def upper_bound(cls, solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
        """Returns the cost at the lowest solve rate that is still searched, with every probe taking all its misses.

        It assumes that no kept completion is longer than the longest of the solutions.
        """
        if not solutions:
            return Cost()
        adaptive = settings.adaptive
        right = sum(solution.copies for solution in solutions if solution.correct)
        tries = sum(solution.copies for solution in solutions)
        bare_draws = 0
        if adaptive.draws and not all(solution.correct for solution in solutions):
            right, tries, bare_draws = 0, adaptive.draws, adaptive.draws
        elif adaptive.skip_unsolved and not right:
            bare_draws = max(settings.n - tries, 0)
            tries += bare_draws
        if adaptive.skip_unsolved and not right:
            if not bare_draws and all(solution.correct is False for solution in solutions):
                return Cost()
            right = 1

        longest = max(solutions, key=lambda solution: len(solution.steps))

        def most_draws(steps: int) -> int:
            share_left = 1 - steps / len(longest.steps)
            return misses_needed(right, tries - right, share_left, adaptive.error_rate, settings.n)

        def cost_of(searched: Sequence[Outline]) -> Cost:
            of_bare_draws = longest.cost(0, bare_draws, settings.max_new_tokens)
            return total([of_bare_draws, cost_of_searches(searched, settings, most_draws, adaptive.guided)])

        if not cost_of(solutions).completions:
            return Cost()  # With no completion drawn, none is kept either.
        kept = [longest.unlike_any_other() for _ in range(adaptive.keep_rollouts)]
        return cost_of([*solutions, *kept])

    def completions_left(self) -> float:
        """Adds the draws and tries of the bare problem to the searches that may follow them."""
        bare_draws = self._adaptive.draws if self._must_draw else self._tries_left
        return bare_draws + super().completions_left()

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        self._must_draw = False
        super().record(prefix, completions)

    def finish(self) -> list[Solution]:
        if self._is_unsolved:
            self.ledger.unsolved_problems = int(self._given_rows > 0)
            self.ledger.dropped_solutions = self._given_rows
            return []
        kept = self._rows[self._given_rows :]
        self.ledger.kept_rollouts = len(kept)
        self.ledger.solutions += len(kept)
        self.ledger.steps += sum(len(row.solution.steps) for row in kept)
        return super().finish()

    @property
    def _is_unsolved(self) -> bool:
        """Whether `skip_unsolved` would leave the problem out now. One that is too long is kept, and marked as that."""
        return self._adaptive.skip_unsolved and not self._bare.hits and not self._bare.too_long

    @property
    def _tries_left(self) -> int:
        """How often the completer may still try an unsolved problem.

        Without these tries, a file with one solution to each problem would lose all its wrong ones.
        """
        if self._adaptive.draws or not self._is_unsolved or not self._rows:
            return 0
        return max(self._settings.n - self._bare.rollouts, 0)

    def _take_scores(self) -> None:
        for row in self._rows:
            if row.solution.step_scores is None:
                raise DataError(
                    f"adaptive.guided needs `step_scores`, which problem {row.solution.id} lacks: run `mshep score`"
                )
            for prefix, score in zip(row.chain, row.solution.step_scores, strict=False):
                prefix.score = score

    def _plan(self) -> None:
        """Sets the misses that prove each new prefix bad. A shared one gets those of its longest solution."""
        right = self._bare.hits
        wrong = self._bare.rollouts - right
        for row in self._rows[self._planned_rows :]:
            if row.checked:
                continue
            for steps, prefix in enumerate(row.chain, 1):
                share_left = 1 - steps / len(row.solution.steps)
                misses = misses_needed(right, wrong, share_left, self._adaptive.error_rate, self._settings.n)
                if not prefix.rollouts:
                    prefix.misses_needed = max(misses, prefix.misses_needed or 0)
        self._planned_rows = len(self._rows)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        """Also keeps the completion as a further solution, if it is whole and new and there is room for it."""
        super()._learn(prefix, completion, correct)
        text = prefix.text + completion.text
        has_room = len(self._rows) - self._given_rows < self._adaptive.keep_rollouts
        is_a_failed_try = self._is_unsolved and not self._adaptive.draws
        if has_room and not is_a_failed_try and not completion.cut_off and text.strip() not in self._texts:
            self._texts.add(text.strip())
            fields = shared_fields(self._first_row[prefix].solution, self._task)
            self._add(Solution(**fields, **step_fields(self._task.split(text)), from_rollout=True), correct)
