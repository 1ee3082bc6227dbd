"""Groups a problem's answers for a vote under a user's checker, without looking at the gold answer."""

from collections.abc import Sequence
from functools import cache

from mshep_rl.errors import UserCodeError
from mshep_rl.grading import Verdict
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from mshep_rl.verification.selection import votes

_NOBODYS_ANSWER = "\ue000\ue001"


def checked_votes(candidates: Sequence[Solution], verdicts: Sequence[Verdict], task: Task) -> list[int | None]:
    """Returns each candidate's vote.

    Answers with equal text vote together. A checker that returns a Verdict has chosen that text itself. With a checker
    that says only yes or no, two answers also vote together if it accepts each with the other as the gold answer.
    """
    answers = [verdict.answer for verdict in verdicts]
    stated_by = {v.answer: row for v, row in zip(verdicts, candidates, strict=True) if v.reason == "yes_or_no"}

    @cache
    def accepts(answer: str, gold: str) -> bool:
        candidate = stated_by[answer]
        try:
            return task.check(candidate.model_copy(update={"answer": gold}), candidate.text).correct
        except UserCodeError:  # We made this gold answer up, and the checker need not be able to read it.
            return False

    def compares_with_gold(answer: str) -> bool:
        """A checker that runs tests ignores the gold answer. Asking it would gather all right answers into one vote."""
        return answer in stated_by and not accepts(answer, _NOBODYS_ANSWER) and accepts(answer, answer)

    def same(answer: str, other: str) -> bool:
        if not (compares_with_gold(answer) and compares_with_gold(other)):
            return False
        return accepts(answer, other) and accepts(other, answer)

    return votes(answers, same)
