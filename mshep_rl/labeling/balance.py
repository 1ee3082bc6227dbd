"""Warns of labels that are nearly all of one class."""

import logging
from collections.abc import Sequence
from statistics import fmean

from mshep_rl.records import Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

SMALLEST_CLASS = 0.1


def warn_if_lopsided(labels: Sequence[bool], what: str, solutions: Sequence[Solution], task: Task) -> None:
    """Names the cause, from the solutions that the labels belong to."""
    if not labels or SMALLEST_CLASS <= (good := fmean(labels)) <= 1 - SMALLEST_CLASS:
        return
    right, cut_off = sum(bool(s.correct) for s in solutions), sum(s.cut_off for s in solutions)
    if good > SMALLEST_CLASS:
        cause = "the model nearly always reaches the gold answer", "harder problems or a higher temperature"
    elif 2 * cut_off > len(solutions):
        cause = "most solutions hit the token limit", "a larger max_new_tokens"
    elif 2 * sum(task.final_answer(s.text, s.cut_off) is None for s in solutions) > len(solutions):
        cause = f"most solutions state no answer in the form `{task.answer_form}`", "more SFT or another answer_form"
    else:
        cause = "the model seldom reaches the gold answer", "a stronger model, easier problems or a larger n"
    logger.warning(
        f"{max(good, 1 - good):.0%} of the {len(labels)} {what} are {'good' if good > 0.5 else 'bad'}, because "
        f"{cause[0]} ({right} of {len(solutions)} solutions are right, {cut_off} were cut off). A reward model will "
        f"learn little but that base rate. Try {cause[1]}."
    )
