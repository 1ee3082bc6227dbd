"""The most that a labelling can cost, worked out with no model.

A method bounds one problem from the outlines of its solutions. `mshep label --bound` outlines the real solutions, and
a recipe's dry run outlines those that are yet to be sampled, so both get their numbers from the same code.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from mshep_rl.generation.engine import Generators
from mshep_rl.models import Tokenizer, load_tokenizer, many_ids, prompt_ids
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

if TYPE_CHECKING:
    from mshep_rl.labeling.interface import CommonSettings


class Cost(NamedTuple):
    """What some completions cost at most. The fields are the keys of `--bound`."""

    completions: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    """The tokens if each completion takes all of `max_new_tokens`."""
    likely_generated_tokens: int = 0
    """The tokens if each completion is as long as what its solution had left."""

    def at_most(self, other: "Cost") -> "Cost":
        """Returns the lower of two bounds, field by field."""
        return Cost(*map(min, self, other))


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


def upper_bound(solutions: Sequence[Outline], settings: "CommonSettings") -> Cost | None:
    """Returns the most that one problem can cost, or None if no method in use states a bound."""
    bounds = [method.upper_bound(solutions) for method in settings.methods_in_use]
    stated = [bound for bound in bounds if bound is not None]
    return total(stated) if stated else None


def most_completions(solutions: int, step_counts: Sequence[int], settings: "CommonSettings") -> list[int]:
    """Returns the most completions for each of some problems, whose `solutions` are yet to be sampled.

    `step_counts` has, for each problem, the number of steps that its solutions are taken to have.
    """
    by_step_count = {}
    for steps in set(step_counts):
        outline = Outline(steps=[None] * steps, lengths=[0] * (steps + 1))
        bound = upper_bound([outline.unlike_any_other() for _ in range(solutions)], settings)
        by_step_count[steps] = bound.completions if bound else 0
    return [by_step_count[steps] for steps in step_counts]


def outlines_of(solutions: Sequence[Solution], task: Task, tokenizer: Tokenizer) -> list[Outline]:
    """Returns the outlines of one problem's solutions, which it grades."""
    prompt = len(prompt_ids(tokenizer, task.render(solutions[0].problem, tokenizer)))
    return [
        Outline(
            steps=solution.steps,
            lengths=[prompt + end for end in (0, *ends)],
            correct=task.check(solution, solution.text, solution.cut_off).correct,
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
