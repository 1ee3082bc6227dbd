"""Groups a problem's answers for a vote under a user's checker, without looking at the gold answer."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from mshep_rl.errors import UserCodeError
from mshep_rl.evaluation.grouping import group_answers
from mshep_rl.grading import Verdict
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

_NOBODYS_ANSWER = "\ue000\ue001"
LEADERS = 16
"""How many of the most frequent answers every other answer is compared with."""


def checked_votes(candidates: Sequence[Solution], verdicts: Sequence[Verdict], task: Task) -> list[int | None]:
    """Returns each candidate's vote.

    Answers with equal text vote together. A checker that returns a Verdict has chosen that text itself. With a checker
    that says only yes or no, two answers also vote together if it accepts each with the other as the gold answer.
    To ask about every pair would take quadratic time. So two answers are compared only if they differ just in case and
    spacing, or if both are the same as one of the leading answers.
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

    counts = Counter[str]()
    for answer, candidate in zip(answers, candidates, strict=True):
        if answer is not None:
            counts[answer] += candidate.copies
    leaders = _leaders(counts, same)

    def keys(answer: str) -> list[str]:
        return ["".join(answer.casefold().split()), *(leader for leader in leaders if same(answer, leader))]

    return group_answers(answers, same, keys)


def _leaders(counts: Counter[str], same: Callable[[str, str], bool]) -> list[str]:
    """Returns a text of each answer that has over 1 / (LEADERS + 1) of the votes, however many wordings share them.

    This is Misra and Gries's count of frequent items. With at most LEADERS different answers, it returns them all.
    """
    leads: dict[str, int] = {}
    for answer in sorted(counts):
        leader = next((other for other in leads if same(answer, other)), answer)
        leads[leader] = leads.get(leader, 0) + counts[answer]
        if len(leads) > LEADERS:
            least = min(leads.values())
            leads = {other: lead - least for other, lead in leads.items() if lead > least}
    return list(leads)
