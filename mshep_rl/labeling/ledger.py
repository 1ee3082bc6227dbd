"""The ledger, which counts what a labelling has done, what that cost, and what it left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mshep_rl.generation import Completion, deduplicate
from mshep_rl.records import Solution

Report = dict[str, float | None]
"""A ledger's counts and the estimates that follow from them, as they are printed and saved."""


def paper_completions(solutions: Sequence[Solution], n: int) -> int:
    """Returns the completions that the paper draws: N for each non-final step of the distinct solutions."""
    return n * sum(len(solution.steps[:-1]) for solution in deduplicate(solutions))


@dataclass
class Ledger:
    """The counts of one problem, or their sums over many. Their names are keys of the journal and the report."""

    problems: int = 0
    solutions: int = 0
    steps: int = 0
    completions: int = 0
    paper_completions: int = 0
    """The completions that the paper's way would have drawn."""
    prompt_tokens: int = 0
    """The prompt tokens of each completion, whether or not the generator had them cached."""
    generated_tokens: int = 0
    cut_off_completions: int = 0
    """The completions that hit the token limit, and so count as misses."""
    grader_timeouts: int = 0
    """The answers that the grader gave up on, and that so count as wrong."""
    inferred_labels: int = 0
    too_long_solutions: int = 0
    """The solutions that left a model too little room, and so have no labels."""
    unsolved_problems: int = 0
    dropped_solutions: int = 0
    kept_rollouts: int = 0
    """The completions that became further solutions. `solutions` and `steps` include them."""
    checked_solutions: int = 0
    """The right solutions that `check_share` picked, and so were not taken for good."""
    faulty_solutions: int = 0
    """The checked solutions in which a step was labelled bad."""
    own: Counter[str] = field(default_factory=Counter)
    """The counts that a method keeps under names of its own."""
    seconds: float = 0.0

    @classmethod
    def of(cls, solutions: Sequence[Solution]) -> "Ledger":
        """Returns the ledger of one problem, before any work."""
        return cls(problems=1, solutions=len(solutions), steps=sum(len(solution.steps) for solution in solutions))

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], seconds: float = 0.0) -> "Ledger":
        """Returns the ledger whose `counts` these are."""
        common_names = cls().counts()
        common = {name: count for name, count in counts.items() if name in common_names}
        own = Counter({name: count for name, count in counts.items() if name not in common_names})
        return cls(**common, own=own, seconds=seconds)

    def counts(self) -> dict[str, int]:
        """Returns every count by its name, with a method's own among them."""
        common = {name: count for name, count in vars(self).items() if name not in ("own", "seconds")}
        return common | self.own

    def count_completion(self, completion: Completion) -> None:
        self.completions += 1
        self.prompt_tokens += completion.prompt_tokens
        self.generated_tokens += completion.generated_tokens

    def count_if_unsolved(self, labelled: list[Solution], drop: bool) -> list[Solution]:
        """Counts a problem that has no good prefix. Returns its solutions, or none if it is unsolved and dropped."""
        prefix_labels = [label for solution in labelled for label in (solution.labels or [])[:-1]]
        self.unsolved_problems = int(bool(prefix_labels) and not any(prefix_labels))
        if self.unsolved_problems and drop:
            self.dropped_solutions += len(labelled)
            return []
        return labelled

    def __add__(self, other: "Ledger") -> "Ledger":
        counts = Counter(self.counts())
        counts.update(other.counts())
        return Ledger.from_counts(counts, self.seconds + other.seconds)

    def report(self) -> Report:
        """Returns the counts, and the paper's tokens and time as estimated at this run's cost for each completion.

        The counts that only some labellings have are left out where they are 0.
        """
        optional = {"kept_rollouts", *self.own}
        if not self.checked_solutions:  # Otherwise, finding no fault is a result too.
            optional |= {"checked_solutions", "faulty_solutions"}
        report: Report = {name: count for name, count in self.counts().items() if count or name not in optional}
        report["seconds"] = round(self.seconds, 1)
        saving = self.paper_completions / self.completions if self.completions else 0.0
        report["saving"] = round(saving, 2) if saving else None
        for name in ("prompt_tokens", "generated_tokens", "seconds"):
            report[f"paper_{name}_estimate"] = round(getattr(self, name) * saving) if saving else None
        return report
