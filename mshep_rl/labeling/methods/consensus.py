"""The method `consensus`, in which two methods must agree, after Qwen's PRM paper (arXiv 2501.07301)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile, tee

from pydantic import field_validator

from mshep_rl.labeling.interface import Advance, CommonSettings, LabelledProblem, Method, Models, Problems
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution


class ConsensusSettings(CommonSettings):
    consensus: tuple[str, str] = ("monte_carlo", "judge")
    """The two methods that must agree under the method `consensus`. The first one's labels are kept."""

    @field_validator("consensus", mode="before")
    @classmethod
    def _two_other_methods(cls, methods: object) -> object:
        if not isinstance(methods, list | tuple):
            return methods
        names = [cls.checked_name(method) for method in methods]
        if "consensus" in names or len(set(names)) < len(names):
            raise ValueError("name two different methods, and not consensus itself")
        return names


class ByConsensus(Method):
    """Keeps the first method's labels of a solution where the second method names the same first bad step."""

    use = "for fewer but cleaner labels, on which two methods agree."
    settings: ConsensusSettings

    def __init__(self, name: str, settings: ConsensusSettings) -> None:
        super().__init__(name, settings)
        first, second = settings.consensus
        self._first = settings.model_copy(update={"method": first}).create_method()
        self._second = settings.model_copy(update={"method": second, "drop_unsolved": False}).create_method()
        self.parts = [self._first, self._second]
        self.gives_soft_labels = self._first.gives_soft_labels
        self.gives_counts = self._first.gives_counts

    def label(self, problems: Problems, models: Models, seed: int, advance: Advance) -> Iterator[LabelledProblem]:
        proposals, to_review = tee(self._first.label(problems, models, seed, advance))
        reviews = self._second.label((_distinct(own.solutions) for own in to_review), models, seed, advance=None)
        for proposal, review in zip(proposals, reviews, strict=True):
            # The counts that describe the labelled solutions come from the first method alone.
            cost = replace(review.ledger, problems=0, solutions=0, steps=0, inferred_labels=0, kept_rollouts=0)
            ledger = proposal.ledger + replace(cost, unsolved_problems=0, dropped_solutions=0)
            yield LabelledProblem(_agreed(proposal.solutions, review.solutions, ledger), ledger)


def _distinct(solutions: Sequence[Solution]) -> list[Solution]:
    """Returns one of each set of equal solutions that have labels."""
    return list({_content(solution): solution for solution in solutions if not solution.too_long}.values())


def _agreed(proposed: Sequence[Solution], reviewed: Sequence[Solution], ledger: Ledger) -> list[Solution]:
    """Returns the solutions on which both methods agree, and those that are too long for either. It counts the rest."""
    opinions = {_content(solution): solution for solution in reviewed}
    kept = []
    for solution in proposed:
        opinion = opinions.get(_content(solution))
        if solution.too_long:
            kept.append(solution)
        elif opinion is None:
            continue
        elif opinion.too_long:
            kept.append(opinion)
        elif _steps_before_the_first_bad(opinion) == _steps_before_the_first_bad(solution):
            kept.append(solution)
        else:
            ledger.own["disputed_solutions"] += 1
    ledger.dropped_solutions += len(proposed) - len(kept)
    return kept


def _content(solution: Solution) -> tuple[tuple[str, ...], bool]:
    return tuple(solution.steps), solution.cut_off


def _steps_before_the_first_bad(solution: Solution) -> int:
    return len(list(takewhile(bool, solution.labels or [])))
