"""Held-out problems: which rows of a test set are tested, and how they are kept out of training."""

import logging
from collections.abc import Sequence

from mshep_rl.records import Problem, by_problem, wordings

logger = logging.getLogger(__name__)


def problems_to_test(rows: Sequence[Problem], source: str) -> list[Problem]:
    """Returns each problem once. Rows with one text and different gold answers are different problems."""
    problems: list[Problem] = []
    ambiguous = []
    for group in by_problem(rows):
        by_answer: dict[str | None, Problem] = {}
        for row in group:
            by_answer.setdefault(row.answer, row)
        if len(by_answer) > 1:
            by_answer.pop(None, None)
        first, *others = by_answer.values()
        problems += [first, *(row.model_copy(update={"id": f"{row.id}#{k}"}) for k, row in enumerate(others, 2))]
        if others:
            ambiguous.append(first)
    repeats = len(rows) - len(problems)
    if repeats:
        logger.info("%s: %d of its %d rows repeat a problem, which is tested once.", source, repeats, len(rows))
    if ambiguous:
        logger.warning(
            "%s gives %d of its problems more than one gold answer, such as %r. Each answer counts as a problem.",
            source,
            len(ambiguous),
            ambiguous[0].problem[:60],
        )
    return problems


def without_held_out(problems: Sequence[Problem], held_out: Sequence[Problem]) -> list[Problem]:
    """Returns the problems that are neither held out nor copies or rephrasings of one that is."""
    known = wordings(*held_out)
    return [row for row in problems if not wordings(row) & known]
