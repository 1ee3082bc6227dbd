"""The most that Monte-Carlo labelling can cost under each strategy, worked out with no model.

`mshep label --bound` outlines the real solutions, and a recipe's dry run outlines those that are yet to be sampled.
Both get their numbers from `upper_bound`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from mshep_rl.generation import Generators
from mshep_rl.labeling.strategies import MonteCarloSettings, bisection_index, misses_needed
from mshep_rl.models import Tokenizer, load_tokenizer, many_ids, prompt_ids
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

MostDraws = Callable[[int], int]
"""Gives the most completions of a prefix, from its number of steps."""


class Cost(NamedTuple):
    """What some completions cost at most. The fields are the keys of `--bound`."""

    completions: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    """The tokens if each completion takes all of `max_new_tokens`."""
    likely_generated_tokens: int = 0
    """The tokens if each completion is as long as what its solution had left."""


def total(costs: Iterable[Cost], largest: int | None = None) -> Cost:
    """Returns the sum of the costs. With `largest`, each field is the sum of only its so many largest values."""
    fields = zip(*costs, strict=True)
    return Cost(*(sum(sorted(values, reverse=True)[:largest]) for values in fields))


@dataclass(frozen=True)
class Outline:
    """What a bound needs to know of a solution."""

    steps: Sequence[Hashable]
    """The steps, or anything that is equal where they are."""
    lengths: Sequence[int]
    """The tokens of the prompt, and then those up to the end of each step."""
    correct: bool | None = None
    """Whether it is right. None is a solution that is yet to be drawn."""
    answer: str | None = None
    """The gold answer."""
    copies: int = 1

    def cost(self, steps: int, completions: int, max_new_tokens: int) -> Cost:
        """Returns the cost of so many completions of the solution's first `steps` steps."""
        tokens_left = self.lengths[-1] - self.lengths[steps] + 1  # The end of the text is a token too.
        return Cost(
            completions=completions,
            prompt_tokens=completions * self.lengths[steps],
            generated_tokens=completions * max_new_tokens,
            likely_generated_tokens=completions * min(tokens_left, max_new_tokens),
        )

    def unlike_any_other(self) -> "Outline":
        """Returns the outline of a solution yet to be drawn, which is as long as this one and shares no step."""
        return replace(self, steps=[object()] * len(self.steps), correct=None, copies=1)


def upper_bound(solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
    """Returns the most that one problem's solutions can cost, whatever the completer draws."""
    if settings.strategy == "adaptive":
        return _cost_of_adaptive(solutions, settings)
    if settings.strategy == "fast":
        return _cost_of_searches(solutions, settings, most_draws=lambda _: settings.n)
    return _cost_of_every_prefix(solutions, settings, shared=settings.shares_prefixes)


def most_completions(solutions: int, steps: int, settings: MonteCarloSettings) -> int:
    """Returns the most completions for a problem whose `solutions`, of so many `steps`, are yet to be sampled."""
    outline = Outline(steps=[None] * steps, lengths=[0] * (steps + 1))
    return upper_bound([outline.unlike_any_other() for _ in range(solutions)], settings).completions


def outlines_of(solutions: Sequence[Solution], task: Task, tokenizer: Tokenizer) -> list[Outline]:
    """Returns the outlines of one problem's solutions, which it grades."""
    prompt = len(prompt_ids(tokenizer, task.render(solutions[0].problem, tokenizer)))
    return [
        Outline(
            steps=solution.steps,
            lengths=[prompt + end for end in (0, *ends)],
            correct=task.check_solution(solution).correct,
            answer=solution.answer,
            copies=solution.copies,
        )
        for solution, ends in zip(solutions, step_ends(solutions, tokenizer), strict=True)
    ]


def step_ends(solutions: Sequence[Solution], tokenizer: Tokenizer) -> list[list[int]]:
    """Returns, for each solution, its number of tokens up to the end of each step."""
    ids = many_ids(tokenizer, (step for solution in solutions for step in solution.steps))
    return [list(accumulate(len(ids[step]) for step in solution.steps)) for solution in solutions]


def tokenizer_of(completer: Generators) -> Tokenizer:
    """Loads the completer's tokenizer, and no weights."""
    return load_tokenizer(completer.engine.tokenizer or completer.models[0])


def _cost_of_adaptive(solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
    """Returns the cost at the lowest solve rate that is still searched, with every probe taking all its misses.

    It assumes that no kept completion is longer than the longest of the solutions.
    """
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
        return total([of_bare_draws, _cost_of_searches(searched, settings, most_draws, adaptive.guided)])

    if not cost_of(solutions).completions:
        return Cost()  # With no completion drawn, none is kept either.
    kept = [longest.unlike_any_other() for _ in range(adaptive.keep_rollouts)]
    return cost_of([*solutions, *kept])


def _cost_of_searches(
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
    of_searches = Cost(*map(min, total(of_each_search), total(distinct.values())))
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


@cache
def _most_bisections(count: int) -> int:
    """Returns the most probes that bisection takes to decide so many prefixes."""
    if not count:
        return 0
    before = bisection_index(count)
    return 1 + _most_bisections(max(before, count - before - 1))
