"""One problem's solutions, from their first completions to their labels."""

from collections.abc import Sequence
from typing import Any

from mshep_rl.generation import Completion, Request, deduplicate, seed_for
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.prefixes import Chain, Prefix
from mshep_rl.labeling.settings import Labeling
from mshep_rl.labeling.strategies import STRATEGIES, completions_left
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
        self._solutions, self._task, self._settings, self._seed = solutions, task, settings, seed
        self.ledger = Ledger(problems=1, solutions=len(solutions), steps=sum(len(row.steps) for row in solutions))
        self.ledger.paper_completions = paper_completions(solutions, settings.n)
        self._chains: list[Chain] = []
        self._correct: list[bool] = []
        self._first_row: dict[Prefix, int] = {}
        roots: dict[object, Prefix] = {}
        for row, solution in enumerate(solutions):
            shared = solution.answer if settings.share and settings.strategy != "paper" else row
            steps = [step if solution.joined_as_is else task.continuable(step) for step in solution.steps[:-1]]
            self._chains.append(chain := roots.setdefault(shared, Prefix()).grow(steps))
            self._first_row |= {prefix: row for prefix in chain if prefix not in self._first_row}
            verdict = task.check(solution, solution.text, solution.cut_off)
            self.ledger.grader_timeouts += verdict.reason == "timeout"
            self._correct.append(verdict.correct)
            if settings.strategy == "fast" and verdict.correct and chain:
                chain[-1].witness()

    def requests(self) -> dict[Prefix, Request]:
        """Empty once every label is known."""
        requests = {}
        for prefix, count in STRATEGIES[self._settings.strategy](self._usable_chains(), self._settings.n).items():
            solution = self._solutions[row := self._first_row[prefix]]
            seed = seed_for(self._seed, solution.id, row, len(prefix.text), prefix.rollouts)
            requests[prefix] = Request(solution.problem, prefix.text, count, seed)
        return requests

    def completions_left(self) -> float:
        """Estimates how many more completions the problem takes."""
        return completions_left(self._settings.strategy, self._usable_chains(), self._settings.n)

    def _usable_chains(self) -> list[Chain]:
        return [chain for chain in self._chains if not any(prefix.too_long for prefix in chain)]

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        prefix.too_long = not completions
        problem = self._solutions[self._first_row[prefix]]
        for completion in completions:
            verdict = self._task.check(problem, prefix.text + completion.text, completion.cut_off)
            self.ledger.add(completion, verdict)
            prefix.rollouts += 1
            prefix.hits += verdict.correct
            if verdict.correct and self._settings.strategy == "fast":
                prefix.witness(self._task.split(completion.text)[:-1])

    def finish(self) -> list[Solution]:
        """The solutions with their labels, in order."""
        rows = list(map(self._labelled, self._solutions, self._chains, self._correct))
        self.ledger.too_long_solutions = sum(row.too_long for row in rows)
        self.ledger.inferred_labels = sum((row.sources or []).count("inferred") for row in rows)
        known = [label for row in rows for label in (row.labels or [])[:-1]]
        self.ledger.unsolved_problems = int(bool(known) and not any(known))
        if self.ledger.unsolved_problems and self._settings.drop_unsolved:
            self.ledger.dropped_solutions, rows = len(rows), []
        return rows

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
    if prefix.hits:
        return "full" if prefix.rollouts == n else "early"
    return "full" if prefix.rollouts == n and not prefix.witnessed else "inferred"
