"""Groups a problem's answers for a vote. The groups do not depend on the order of the candidates."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from mshep_rl.evaluation.answer_keys import ENDLESS, keys_of
from mshep_rl.grading import judge
from mshep_rl.grading.compare import plainly_same
from mshep_rl.grading.equivalence import LONGEST_ANSWER
from mshep_rl.grading.exact import TooCostly
from mshep_rl.grading.notation import normalise
from mshep_rl.grading.units import currency, quantity


def group_answers(
    answers: Sequence[str | None], same: Callable[[str, str], bool], keys: Callable[[str], Iterable[Hashable]]
) -> list[int | None]:
    """Returns a group's number for each answer. Only answers that share a key are compared.

    The most specific answers found the groups. One that fits several, as `5` fits `5 cm` and `5 m`, joins neither.
    """
    founders: dict[Hashable, list[str]] = defaultdict(list)
    founder_of, vague = dict[str, str](), set[str]()
    for answer in sorted({answer for answer in answers if answer is not None}, key=_most_specific_first):
        own = list(keys(answer))
        fitting = [other for other in sorted({other for key in own for other in founders[key]}) if same(answer, other)]
        if len(fitting) > 1:
            fitting = [other for other in fitting if other in vague]
            vague.add(answer)
        founder_of[answer] = fitting[0] if fitting else answer
        for key in () if fitting else own:
            founders[key].append(answer)
    numbers: dict[str, int] = {}
    return [None if answer is None else numbers.setdefault(founder_of[answer], len(numbers)) for answer in answers]


def _most_specific_first(answer: str) -> tuple[bool, bool, bool, int, str]:
    """A percentage has two readings, as `50%` is `50` and `0.5`, so it comes last."""
    unit = (quantity(normalise(answer)).unit or currency(answer)) if len(answer) <= LONGEST_ANSWER else ""
    return unit in ("%", "dozen"), not unit, "=" not in answer, len(answer), answer


class MathsVotes:
    """Groups answers by the grader for maths."""

    def __init__(self) -> None:
        self.timeouts = 0
        """The answers that passed a limit of the grader's. Each votes only with its own text."""

    def cast(self, answers: Sequence[str | None]) -> list[int | None]:
        return group_answers(answers, self._same, self._keys)

    def _same(self, answer: str, other: str) -> bool:
        if ENDLESS.search(answer) or ENDLESS.search(other):
            return plainly_same(answer, other)
        verdict = judge(answer, other)
        self.timeouts += verdict.reason == "timeout"
        return verdict.correct

    def _keys(self, answer: str) -> Iterable[Hashable]:
        try:
            return keys_of(answer)
        except TooCostly:
            self.timeouts += 1
            return ()
