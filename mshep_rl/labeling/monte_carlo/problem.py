"""One problem's solutions and their tree of prefixes, from the first completions to the labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from mshep_rl.generation import Completion, Request, seed_for
from mshep_rl.labeling.cost import Cost, Outline
from mshep_rl.labeling.ledger import Ledger, paper_completions
from mshep_rl.labeling.monte_carlo.settings import MonteCarloSettings
from mshep_rl.records import LABEL_FIELDS, LabelSource, Solution
from mshep_rl.tasks import Task


def hard_estimate(hits: int) -> bool:
    """Returns the paper's HE, which says whether some completion reached the gold answer."""
    return hits > 0


def soft_estimate(hits: int, n: int) -> float:
    """Returns the paper's SE, which is the share of the completions that reached the gold answer."""
    return hits / n


@dataclass(eq=False)
class Prefix:
    """The first steps of a solution, and what is known of them. It is a node of the problem's tree."""

    parent: "Prefix | None" = None
    text: str = ""
    hits: int = 0
    """The number of its completions that reached the gold answer."""
    rollouts: int = 0
    """The number of its completions."""
    witnessed: bool = False
    """Whether a solution or a completion that reached the gold answer passed through it."""
    too_long: bool = False
    """Whether it leaves the completer too little room."""
    misses_needed: int | None = None
    """How many misses prove it bad. None is the paper's N."""
    score: float | None = None
    """A scorer's opinion of its last step, if that guides the search."""
    children: "dict[str, Prefix]" = field(default_factory=dict)
    """The prefixes that are one step longer, by that step."""

    def draws_left(self, n: int) -> int:
        """Returns how many more misses would prove it bad."""
        return max((self.misses_needed or n) - self.rollouts, 0)

    def grow(self, steps: Iterable[str]) -> "list[Prefix]":
        """Returns the prefixes that the steps make from here. Those that exist already are shared."""
        chain = []
        last = self
        for step in steps:
            if step not in last.children:
                last.children[step] = Prefix(parent=last, text=last.text + step)
            last = last.children[step]
            chain.append(last)
        return chain

    def witness(self, steps: Iterable[str] = ()) -> None:
        """Marks every known prefix of a right solution that goes on from here by `steps`."""
        prefix = self
        for step in steps:
            if step not in prefix.children:
                break
            prefix = prefix.children[step]
        while prefix.parent and not prefix.witnessed:
            prefix.witnessed = True
            prefix = prefix.parent


Chain = list[Prefix]
"""A solution's prefixes, one for each step but the last."""
Wanted = dict[Prefix, int]
"""The number of completions to draw from each of some prefixes."""


@dataclass
class Row:
    """A solution, and its place in the tree."""

    number: int
    solution: Solution
    correct: bool
    chain: Chain
    checked: bool = False
    """Whether it is a right solution that a search tests under `check_share`, and does not take for good."""

    @property
    def too_long(self) -> bool:
        return any(prefix.too_long for prefix in self.chain)


class ProblemState:
    """What is known so far about the prefixes of one problem's solutions.

    Each strategy is a subclass that defines `wanted` and `upper_bound`.
    """

    gives_soft_labels: ClassVar[bool] = False

    def __init__(self, solutions: Sequence[Solution], task: Task, settings: MonteCarloSettings, seed: int) -> None:
        self.ledger = Ledger.of(solutions)
        self.ledger.paper_completions = paper_completions(solutions, settings.n)
        self._task = task
        self._settings = settings
        self._seed = seed
        self._rows: list[Row] = []
        self._first_row: dict[Prefix, Row] = {}
        """For each prefix, the first solution that has it. Its completions take their problem and seed from that."""
        self._shared_roots: dict[str | None, Prefix] = {}
        """The root of the tree that solutions share, by their gold answer."""
        for solution in solutions:
            verdict = task.check(solution, solution.text, solution.cut_off)
            self.ledger.grader_timeouts += verdict.reason == "timeout"
            self._add(solution, verdict.correct)

    def wanted(self) -> Wanted:
        """Returns the completions to draw next, which are none once every label is known."""
        raise NotImplementedError

    @classmethod
    def upper_bound(cls, solutions: Sequence[Outline], settings: MonteCarloSettings) -> Cost:
        """Returns the most that the strategy can cost on one problem's solutions, whatever the completer draws."""
        raise NotImplementedError

    def requests(self) -> dict[Prefix, Request]:
        """Returns the request for each prefix that is wanted."""
        return {prefix: self._request(prefix, count) for prefix, count in self.wanted().items()}

    def completions_left(self) -> float:
        """Estimates the completions that are still needed, as if each prefix that is wanted now had only misses."""
        return sum(prefix.draws_left(self._settings.n) for prefix in self.wanted())

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        """Grades a prefix's completions. A generator gives none for a prefix that is too long."""
        prefix.too_long = not completions
        problem = self._first_row[prefix].solution
        for completion in completions:
            verdict = self._task.check(problem, prefix.text + completion.text, completion.cut_off)
            self.ledger.count_completion(completion)
            self.ledger.cut_off_completions += completion.cut_off
            self.ledger.grader_timeouts += verdict.reason == "timeout"
            self._learn(prefix, completion, verdict.correct)

    def finish(self) -> list[Solution]:
        """Returns the solutions with their labels, in order, and completes the ledger."""
        labelled = [self._labelled(row) for row in self._rows]
        for row, solution in zip(self._rows, labelled, strict=True):
            self.ledger.too_long_solutions += solution.too_long
            self.ledger.inferred_labels += (solution.sources or []).count("inferred")
            if row.checked and solution.labels:
                self.ledger.own["checked_solutions"] += 1
                self.ledger.own["faulty_solutions"] += not all(solution.labels)
        return self.ledger.count_if_unsolved(labelled, self._settings.drop_unsolved)

    def _add(self, solution: Solution, correct: bool) -> None:
        row = self._new_row(solution, correct)
        self._rows.append(row)
        for prefix in row.chain:
            self._first_row.setdefault(prefix, row)

    def _new_row(self, solution: Solution, correct: bool) -> Row:
        root = Prefix()
        if self._settings.shares_prefixes:
            root = self._shared_roots.setdefault(solution.answer, root)
        return Row(len(self._rows), solution, correct, chain=root.grow(self._steps_to_continue(solution)))

    def _steps_to_continue(self, solution: Solution) -> list[str]:
        """Returns all steps but the last, each ending as the completer would have ended it."""
        if solution.joined_as_is:
            return solution.steps[:-1]
        return [self._task.continuable(step) for step in solution.steps[:-1]]

    def _chains(self, checked: bool = False) -> list[Chain]:
        """Returns the chains that can be labelled, either of the checked solutions or of the others."""
        return [row.chain for row in self._rows if row.checked == checked and not row.too_long]

    def _request(self, prefix: Prefix, count: int) -> Request:
        row = self._first_row[prefix]
        seed = seed_for(self._seed, row.solution.id, row.number, len(prefix.text), prefix.rollouts)
        return Request(row.solution.problem, prefix.text, count, seed)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        prefix.rollouts += 1
        prefix.hits += correct

    def _labelled(self, row: Row) -> Solution:
        fields = {key: value for key, value in row.solution.row().items() if key not in LABEL_FIELDS}
        fields["correct"] = row.correct
        if row.too_long:
            return Solution(**fields, too_long=True)

        n = self._settings.n
        labels = [hard_estimate(prefix.hits) or prefix.witnessed for prefix in row.chain]
        soft_labels = [soft_estimate(prefix.hits, n) for prefix in row.chain]
        hits = [prefix.hits for prefix in row.chain]
        rollouts = [prefix.rollouts for prefix in row.chain]
        sources = [_source_of(prefix, n) for prefix in row.chain]
        if row.solution.steps:  # The last step is labelled by its own answer.
            labels.append(row.correct)
            soft_labels.append(float(row.correct))
            hits.append(0)
            rollouts.append(0)
            sources.append("graded")
        if self.gives_soft_labels:
            fields["soft_labels"] = soft_labels
        return Solution(**fields, labels=labels, hits=hits, rollouts=rollouts, sources=sources, n_rollouts=n)


def _source_of(prefix: Prefix, n: int) -> LabelSource:
    if not prefix.hits and (prefix.witnessed or prefix.draws_left(n)):
        return "inferred"
    return "full" if prefix.rollouts == n else "early"
