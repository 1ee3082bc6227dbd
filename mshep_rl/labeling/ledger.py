"""What labelling cost."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from mshep_rl.generation import Completion
from mshep_rl.grading import Verdict
from mshep_rl.records import Solution

_OF_SOME_METHODS = (
    *("checked_solutions", "faulty_solutions", "kept_rollouts", "unreadable_replies", "disputed_solutions"),
    *("problems_without_references", "long_nli_pairs"),
)
"""These are reported only where they are not 0."""


@dataclass
class Ledger:
    problems: int = 0
    solutions: int = 0
    steps: int = 0
    completions: int = 0
    paper_completions: int = 0
    """What the paper's way needs: N for each non-final step of the distinct solutions."""
    prompt_tokens: int = 0
    """Counted for each completion, whether or not the generator had the prompt cached."""
    generated_tokens: int = 0
    cut_off_completions: int = 0
    """They count as misses."""
    grader_timeouts: int = 0
    """They count as misses."""
    inferred_labels: int = 0
    too_long_solutions: int = 0
    """A prefix left the completer too little room, so they have no labels."""
    unsolved_problems: int = 0
    dropped_solutions: int = 0
    seconds: float = 0.0
    checked_solutions: int = 0
    """Right solutions whose steps were put to the test, where the strategy would have taken them for good."""
    faulty_solutions: int = 0
    """Those of them in which a step was labelled bad."""
    kept_rollouts: int = 0
    unreadable_replies: int = 0
    disputed_solutions: int = 0
    problems_without_references: int = 0
    long_nli_pairs: int = 0

    @classmethod
    def of(cls, solutions: Sequence[Solution]) -> "Ledger":
        """Returns the ledger of one problem, before any work."""
        return cls(problems=1, solutions=len(solutions), steps=sum(len(row.steps) for row in solutions))

    def add(self, completion: Completion, verdict: Verdict) -> None:
        self._count(completion)
        self.cut_off_completions += completion.cut_off
        self.grader_timeouts += verdict.reason == "timeout"

    def add_replies(self, replies: Sequence[Completion], readable: int) -> None:
        for reply in replies:
            self._count(reply)
        self.unreadable_replies += max(len(replies) - readable, 0)

    def _count(self, completion: Completion) -> None:
        self.completions += 1
        self.prompt_tokens += completion.prompt_tokens
        self.generated_tokens += completion.generated_tokens

    def count_if_unsolved(self, rows: list[Solution], drop: bool) -> list[Solution]:
        """Counts a problem with no good prefix. Returns its rows, or none if it is to be dropped."""
        known = [label for row in rows for label in (row.labels or [])[:-1]]
        self.unsolved_problems = int(bool(known) and not any(known))
        if self.unsolved_problems and drop:
            self.dropped_solutions += len(rows)
            return []
        return rows

    def with_the_work_of(self, other: "Ledger") -> "Ledger":
        """Adds the ledger of a second labelling of the same solutions."""
        counted = ("problems", "solutions", "steps", "inferred_labels", "unsolved_problems", "dropped_solutions")
        return self + replace(other, **dict.fromkeys((*counted, "kept_rollouts"), 0))

    def __add__(self, other: "Ledger") -> "Ledger":
        return Ledger(*(own + others for own, others in zip(astuple(self), astuple(other), strict=True)))

    def report(self) -> dict[str, Any]:
        """With the paper's tokens and time, estimated at this run's cost for each completion."""
        saving = self.paper_completions / self.completions if self.completions and self.paper_completions else None
        estimates = {
            f"paper_{key}_estimate": None if saving is None else round(getattr(self, key) * saving)
            for key in ("prompt_tokens", "generated_tokens", "seconds")
        }
        counts = {key: count for key, count in asdict(self).items() if count or key not in _OF_SOME_METHODS}
        if self.checked_solutions:
            counts["faulty_solutions"] = self.faulty_solutions
        return counts | {"seconds": round(self.seconds, 1), "saving": saving and round(saving, 2), **estimates}
