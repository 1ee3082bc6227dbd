"""One problem's solutions, from their first completions to their labels."""

import random
from collections.abc import Sequence
from typing import Any

from mshep_rl.generation import Completion, Request, deduplicate, seed_for
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.prefixes import Chain, Prefix
from mshep_rl.labeling.settings import SEARCHING, Labeling
from mshep_rl.labeling.strategies import STRATEGIES, Wanted, completions_left
from mshep_rl.records import OF_A_LABELLING, LabelSource, Solution
from mshep_rl.tasks import Task


def hard_estimate(hits: int) -> bool:
    """The paper's HE: some completion reached the gold answer."""
    return hits > 0


def soft_estimate(hits: int, n: int) -> float:
    """The paper's SE: the share of completions that did."""
    return hits / n


def paper_completions(solutions: Sequence[Solution], n: int) -> int:
    return n * sum(len(solution.steps[:-1]) for solution in deduplicate(solutions))


class ProblemState:
    """What is known so far about the prefixes of one problem's solutions."""

    def __init__(self, solutions: Sequence[Solution], task: Task, settings: Labeling, seed: int) -> None:
        self._task, self._settings, self._seed = task, settings, seed
        self.ledger = Ledger.of(solutions)
        self.ledger.paper_completions = paper_completions(solutions, settings.n)
        self._solutions: list[Solution] = []
        self._chains: list[Chain] = []
        self._correct: list[bool] = []
        self._first_row: dict[Prefix, int] = {}
        self._roots: dict[object, Prefix] = {}
        self._checked: set[int] = set()
        """The rows of the right solutions that are tested. Each has prefixes of its own, and vouches for none."""
        for solution in solutions:
            verdict = task.check(solution, solution.text, solution.cut_off)
            self.ledger.grader_timeouts += verdict.reason == "timeout"
            self._add(solution, verdict.correct)

    def _add(self, solution: Solution, correct: bool) -> None:
        settings, row = self._settings, len(self._solutions)
        shared = solution.answer if settings.shares_under(settings.strategy) else row
        steps = [step if solution.joined_as_is else self._task.continuable(step) for step in solution.steps[:-1]]
        chain = self._roots.setdefault(shared, Prefix()).grow(steps)
        if settings.strategy in SEARCHING and correct and chain:
            if self._is_to_be_checked(solution, row):
                self._checked.add(row)
                chain = Prefix().grow(steps)
            else:
                chain[-1].witness()
        self._first_row |= {prefix: row for prefix in chain if prefix not in self._first_row}
        self._solutions.append(solution)
        self._chains.append(chain)
        self._correct.append(correct)

    def _is_to_be_checked(self, solution: Solution, row: int) -> bool:
        share = self._settings.check_share
        return share > 0 and random.Random(seed_for(self._seed, solution.id, row)).random() < share

    def requests(self) -> dict[Prefix, Request]:
        """Empty once every label is known."""
        wanted: Wanted = {}
        for strategy, chains in self._chains_by_strategy():
            wanted |= STRATEGIES[strategy](chains, self._settings.n)
        return {prefix: self._request(prefix, count) for prefix, count in wanted.items()}

    def _request(self, prefix: Prefix, count: int) -> Request:
        solution = self._solutions[row := self._first_row[prefix]]
        seed = seed_for(self._seed, solution.id, row, len(prefix.text), prefix.rollouts)
        return Request(solution.problem, prefix.text, count, seed)

    def completions_left(self) -> float:
        """Estimates how many more completions the problem takes."""
        return sum(completions_left(*own, self._settings.n) for own in self._chains_by_strategy())

    def _chains_by_strategy(self) -> list[tuple[str, list[Chain]]]:
        usable = {row: chain for row, chain in enumerate(self._chains) if not any(own.too_long for own in chain)}
        return [
            (self._settings.strategy, [chain for row, chain in usable.items() if row not in self._checked]),
            ("exact", [chain for row, chain in usable.items() if row in self._checked]),
        ]

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        prefix.too_long = not completions
        problem = self._solutions[self._first_row[prefix]]
        for completion in completions:
            verdict = self._task.check(problem, prefix.text + completion.text, completion.cut_off)
            self.ledger.add(completion, verdict)
            self._learn(prefix, completion, verdict.correct)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        prefix.rollouts += 1
        prefix.hits += correct
        if correct and self._settings.strategy in SEARCHING and self._first_row[prefix] not in self._checked:
            prefix.witness(self._task.split(completion.text)[:-1])

    def finish(self) -> list[Solution]:
        """The solutions with their labels, in order."""
        rows = list(map(self._labelled, self._solutions, self._chains, self._correct))
        self.ledger.too_long_solutions = sum(row.too_long for row in rows)
        self.ledger.inferred_labels = sum((row.sources or []).count("inferred") for row in rows)
        checked = [labels for row in self._checked if (labels := rows[row].labels)]
        self.ledger.checked_solutions = len(checked)
        self.ledger.faulty_solutions = sum(not all(labels) for labels in checked)
        return self.ledger.count_if_unsolved(rows, self._settings.drop_unsolved)

    def _labelled(self, solution: Solution, chain: Chain, correct: bool) -> Solution:
        """A last step is labelled by its own answer."""
        row = {key: value for key, value in solution.row().items() if key not in OF_A_LABELLING} | {"correct": correct}
        if any(prefix.too_long for prefix in chain):
            return Solution(**row, too_long=True)

        def per_step(values: list[Any], last: Any) -> list[Any]:
            return [*values, last] if solution.steps else []

        n = self._settings.n
        row |= {
            "labels": per_step([hard_estimate(prefix.hits) or prefix.witnessed for prefix in chain], correct),
            "hits": per_step([prefix.hits for prefix in chain], 0),
            "rollouts": per_step([prefix.rollouts for prefix in chain], 0),
            "sources": per_step([_source(prefix, n) for prefix in chain], "graded"),
            "n_rollouts": n,
        }
        if self._settings.strategy == "paper":
            row["soft_labels"] = per_step([soft_estimate(prefix.hits, n) for prefix in chain], float(correct))
        return Solution(**row)


def _source(prefix: Prefix, n: int) -> LabelSource:
    if not prefix.hits and (prefix.witnessed or prefix.draws_left(n)):
        return "inferred"
    return "full" if prefix.rollouts == n else "early"
