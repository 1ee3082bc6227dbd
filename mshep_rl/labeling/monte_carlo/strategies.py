"""The strategies `paper`, `exact` and `fast`: which prefixes each completes, and the most that this can cost."""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from functools import cache

from mshep_rl.generation import Completion, seed_for
from mshep_rl.labeling.cost import Cost, Outline, total
from mshep_rl.labeling.monte_carlo.problem import Chain, Prefix, ProblemState, Row, Wanted
from mshep_rl.labeling.monte_carlo.settings import MonteCarloSettings
from mshep_rl.records import Solution

MostDraws = Callable[[int], int]
"""Gives the most completions of a prefix, from its number of steps."""


class Paper(ProblemState):
    """Draws N completions of every prefix."""

    gives_soft_labels = True

    def wanted(self) -> Wanted:
        return {prefix: self._settings.n for chain in self._chains() for prefix in chain if not prefix.rollouts}

    @classmethod
    def upper_bound(cls, solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
        return _cost_of_every_prefix(solutions, settings, shared=False)


class Exact(ProblemState):
    """Completes every prefix until its first hit, since further completions could not change its hard label."""

    def wanted(self) -> Wanted:
        return _until_the_first_hit(self._chains(), self._settings.n)

    @classmethod
    def upper_bound(cls, solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
        """Returns the cost if no prefix has a hit before its last completion."""
        return _cost_of_every_prefix(solutions, settings, shared=settings.shares_prefixes)


class Fast(ProblemState):
    """Searches each wrong solution for its first bad step.

    This assumes that a solution never recovers. If a prefix reached the right answer, the earlier steps are good.
    If a prefix is bad, so are the later steps. The right solutions that `check_share` picks are tested as in `Exact`.
    """

    def wanted(self) -> Wanted:
        n = self._settings.n
        probes = [_next_probe(chain, n) for chain in self._chains()]
        searching = {probe: 1 for probe in probes if probe}
        return searching | _until_the_first_hit(self._chains(checked=True), n)

    @classmethod
    def upper_bound(cls, solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
        """Returns the cost if each search takes its most probes, and each probe all N completions."""
        return cost_of_searches(solutions, settings, most_draws=lambda _: settings.n)

    def completions_left(self) -> float:
        """Adds the later probes. Each search goes on by halves, and about half of its probes have only misses."""
        n = self._settings.n
        searches = {tuple(chain[_undecided(chain, n)]) for chain in self._chains()}
        later = sum(prefixes[-1].draws_left(n) / 2 * math.log2(len(prefixes)) for prefixes in searches if prefixes)
        return super().completions_left() + later

    def _new_row(self, solution: Solution, correct: bool) -> Row:
        row = super()._new_row(solution, correct)
        if correct and row.chain:
            row.checked = self._is_to_be_checked(row)
            if row.checked:  # It gets prefixes of its own, so that it marks no other solution's as good.
                row.chain = Prefix().grow(self._steps_to_continue(solution))
            else:
                row.chain[-1].witness()
        return row

    def _is_to_be_checked(self, row: Row) -> bool:
        share = self._settings.check_share
        return share > 0 and random.Random(seed_for(self._seed, row.solution.id, row.number)).random() < share

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        super()._learn(prefix, completion, correct)
        if correct and not self._first_row[prefix].checked:
            prefix.witness(self._task.split(completion.text)[:-1])


def _until_the_first_hit(chains: Sequence[Chain], n: int) -> Wanted:
    return {prefix: 1 for chain in chains for prefix in chain if not prefix.hits and prefix.rollouts < n}


def _undecided(chain: Chain, n: int) -> slice:
    """Returns the part of a chain that lies after its last good prefix and before its first bad one."""
    good = sum(prefix.witnessed for prefix in chain)
    first_bad = next((k for k in range(good, len(chain)) if not chain[k].draws_left(n)), len(chain))
    return slice(good, first_bad)


def _next_probe(chain: Chain, n: int) -> Prefix | None:
    """Returns the prefix that a solution's search completes next, or None once the first bad step is known."""
    part = _undecided(chain, n)
    undecided = chain[part]
    if not undecided:
        return None
    for prefix in undecided:
        if prefix.rollouts:
            return prefix

    with_the_first_bad = chain[part.start : part.stop + 1]
    suspects = [prefix for prefix in with_the_first_bad if prefix.score is not None and prefix.score < 0.5]
    if suspects:
        likeliest = min(suspects, key=lambda prefix: prefix.score or 0.0)
        # If that one is known to be bad already, it remains to show that the prefix before it is good.
        return likeliest if likeliest in undecided else undecided[-1]

    # A solution that leaves a path known to work has most likely gone wrong just there.
    if part.start and any(sibling.witnessed for sibling in chain[part.start - 1].children.values()):
        return undecided[0]
    return undecided[_bisection_index(len(undecided))]


def _bisection_index(count: int) -> int:
    """Returns a place left of the middle, since a good prefix shows itself in a few completions and a bad one in N."""
    return count // 3


@cache
def _most_bisections(count: int) -> int:
    """Returns the most probes that bisection takes to decide so many prefixes."""
    if not count:
        return 0
    before = _bisection_index(count)
    return 1 + _most_bisections(max(before, count - before - 1))


def cost_of_searches(
    solutions: Sequence[Outline], settings: MonteCarloSettings, most_draws: MostDraws, guided: bool = False
) -> Cost:
    """Returns the most that the searches and the checks of one problem's solutions can cost.

    A search takes at most the probes of a bisection, and one more where it leaves a shared path. A guided search
    may probe every prefix. A prefix that several searches share is completed for only one of them.
    """
    may_be_checked = []
    known_good: set[Hashable] = set()
    searched = []
    for number, solution in enumerate(solutions):
        costs = _prefix_costs(solution, number, settings, most_draws, shared=settings.shares_prefixes)
        if settings.check_share and solution.correct is not False:
            may_be_checked.append(solution)
        elif solution.correct:
            known_good.update(costs)
        else:
            searched.append(costs)

    distinct: dict[Hashable, Cost] = {}
    of_each_search = []
    for costs in searched:
        undecided = {prefix: cost for prefix, cost in costs.items() if prefix not in known_good}
        probes = len(undecided) if guided else _most_bisections(len(undecided)) + settings.shares_prefixes
        of_each_search.append(total(undecided.values(), largest=probes))
        distinct |= undecided
    of_searches = total(of_each_search).at_most(total(distinct.values()))
    return total([of_searches, _cost_of_every_prefix(may_be_checked, settings, shared=False)])


def _cost_of_every_prefix(solutions: Sequence[Outline], settings: MonteCarloSettings, shared: bool) -> Cost:
    """Returns the cost of N completions of each prefix. If they are `shared`, equal prefixes count once."""
    distinct: dict[Hashable, Cost] = {}
    for number, solution in enumerate(solutions):
        distinct |= _prefix_costs(solution, number, settings, lambda _: settings.n, shared=shared)
    return total(distinct.values())


def _prefix_costs(
    solution: Outline, number: int, settings: MonteCarloSettings, most_draws: MostDraws, shared: bool
) -> dict[Hashable, Cost]:
    """Returns the highest cost of each of a solution's prefixes, by a key that is equal where they are shared."""
    root = solution.answer if shared else number
    return {
        (root, *solution.steps[:steps]): solution.cost(steps, most_draws(steps), settings.max_new_tokens)
        for steps in range(1, len(solution.steps))
    }
