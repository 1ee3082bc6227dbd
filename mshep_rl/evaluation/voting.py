"""Decides which of a problem's answers vote together, without looking at the gold answer.

The groups do not depend on the order of the candidates.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache

from mshep_rl.errors import UserCodeError
from mshep_rl.evaluation.answer_keys import ENDLESS, keys_of
from mshep_rl.grading import Verdict, grade_answer
from mshep_rl.grading.arithmetic import TooCostly
from mshep_rl.grading.compare import plainly_same
from mshep_rl.grading.equivalence import LONGEST_ANSWER
from mshep_rl.grading.notation import normalise
from mshep_rl.grading.units import currency, quantity
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

Votes = Sequence[int | None]
"""For each candidate, a number that those with equivalent answers share. It is None if it states no answer."""
Same = Callable[[str, str], bool]

LEADERS = 16
"""Under a user's checker, every answer is compared with so many of the most frequent answers."""
_IMPOSSIBLE_ANSWER = "\ue000\ue001"


class MathsVotes:
    """Groups answers by the grader for maths."""

    def __init__(self) -> None:
        self.timeouts = 0
        """How often an answer passed a limit of the grader's. Such an answer votes only with its own text."""

    def cast(self, answers: Sequence[str | None]) -> Votes:
        return _group(answers, self._same, self._keys)

    def _same(self, answer: str, other: str) -> bool:
        if ENDLESS.search(answer) or ENDLESS.search(other):
            return plainly_same(answer, other)
        verdict = grade_answer(answer, other)
        self.timeouts += verdict.reason == "timeout"
        return verdict.correct

    def _keys(self, answer: str) -> Iterable[Hashable]:
        try:
            return keys_of(answer)
        except TooCostly:
            self.timeouts += 1
            return ()


def checked_votes(candidates: Sequence[Solution], verdicts: Sequence[Verdict], task: Task) -> Votes:
    """Returns each candidate's vote under a user's checker.

    Answers with equal text vote together. A checker that returns a Verdict has chosen that text itself. With a checker
    that says only yes or no, two answers also vote together if it accepts each with the other as the gold answer.
    To ask about every pair would take quadratic time. So two answers are compared only if they differ just in case and
    spacing, or if both are the same as one of the leading answers.
    """
    counts = Counter[str]()
    stated_by: dict[str | None, Solution] = {}
    for verdict, candidate in zip(verdicts, candidates, strict=True):
        if verdict.answer is not None:
            counts[verdict.answer] += candidate.copies
        if verdict.reason == "yes_or_no":
            stated_by[verdict.answer] = candidate

    @cache
    def accepts(answer: str, gold: str) -> bool:
        candidate = stated_by[answer]
        try:
            return task.check(candidate.model_copy(update={"answer": gold}), candidate.text).correct
        except UserCodeError:  # We made this gold answer up, and the checker need not be able to read it.
            return False

    def compares_with_gold(answer: str) -> bool:
        # A checker that runs tests ignores the gold answer. Asking it would gather all right answers into one vote.
        return answer in stated_by and not accepts(answer, _IMPOSSIBLE_ANSWER) and accepts(answer, answer)

    def same(answer: str, other: str) -> bool:
        if not (compares_with_gold(answer) and compares_with_gold(other)):
            return False
        return accepts(answer, other) and accepts(other, answer)

    leaders = _leaders(counts, same)

    def keys(answer: str) -> list[str]:
        without_case_or_spaces = "".join(answer.casefold().split())
        return [without_case_or_spaces, *(leader for leader in leaders if same(answer, leader))]

    return _group([verdict.answer for verdict in verdicts], same, keys)


def _group(answers: Sequence[str | None], same: Same, keys: Callable[[str], Iterable[Hashable]]) -> Votes:
    """Returns a group's number for each answer. Only answers that share a key are compared.

    The most specific answers found the groups. One that fits several, as `5` fits `5 cm` and `5 m`, joins neither.
    """
    founders_by_key: dict[Hashable, list[str]] = defaultdict(list)
    founder_of: dict[str, str] = {}
    ambiguous: set[str] = set()
    for answer in sorted({answer for answer in answers if answer is not None}, key=_most_specific_first):
        own_keys = list(keys(answer))
        worth_comparing = sorted({founder for key in own_keys for founder in founders_by_key[key]})
        fitting = [founder for founder in worth_comparing if same(answer, founder)]
        if len(fitting) > 1:
            fitting = [founder for founder in fitting if founder in ambiguous]
            ambiguous.add(answer)
        if fitting:
            founder_of[answer] = fitting[0]
        else:
            founder_of[answer] = answer
            for key in own_keys:
                founders_by_key[key].append(answer)
    numbers: dict[str, int] = {}
    return [None if answer is None else numbers.setdefault(founder_of[answer], len(numbers)) for answer in answers]


def _most_specific_first(answer: str) -> tuple[bool, bool, bool, int, str]:
    """Returns a sort key. A percentage has two readings, as `50%` is `50` and `0.5`, so it comes last."""
    unit = ""
    if len(answer) <= LONGEST_ANSWER:
        unit = quantity(normalise(answer)).unit or currency(answer)
    has_two_readings = unit in ("%", "dozen")
    return has_two_readings, not unit, "=" not in answer, len(answer), answer


def _leaders(counts: Counter[str], same: Same) -> list[str]:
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
