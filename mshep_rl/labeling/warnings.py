"""The warnings that apply under any labelling method. A method's own are in its file."""

import logging
from collections.abc import Callable, Iterable, Sequence

from mshep_rl.grading import warn_of_timeouts
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

SMALLEST_CLASS = 0.1
"""Labels are lopsided if the good or the bad ones are less than this share."""


def warn_of_settings(settings: Label) -> None:
    """Names each key that is set and has no effect. It is not refused, since an ablation may vary just the method."""
    in_use = settings.keys_in_use | {"n", "strategy", "share"}  # The shipped recipes set these under any method.
    if settings.strategy != "adaptive":
        in_use.discard("adaptive")
    if not settings.needs_references:
        in_use.discard("references")
    for key in settings.model_dump(exclude=in_use, exclude_defaults=True):
        logger.warning("`%s` has no effect with method=%s and strategy=%s.", key, settings.method, settings.strategy)


def warn_of_ledger(ledger: Ledger, settings: Label) -> None:
    """Tells the user what a finished labelling has lost, and has each method in use add its own warnings."""
    warn_of_timeouts(ledger.grader_timeouts, ledger.completions + ledger.solutions)
    if ledger.too_long_solutions:
        _warn_of_long_solutions(ledger, settings)
    for method in settings.methods_in_use:
        method.warn(ledger)
    if ledger.dropped_solutions:
        _report_dropped_solutions(ledger)


def _warn_of_long_solutions(ledger: Ledger, settings: Label) -> None:
    limits = []
    if settings.needs_completer:
        limits.append(f"with max_new_tokens={settings.max_new_tokens}, passes the completer's context")
    for name, generator in settings.own_generators.items():
        limits.append(f"with {name}.max_new_tokens={generator.max_new_tokens}, passes the {name}'s context")
    logger.warning(
        f"{ledger.too_long_solutions} of {ledger.solutions} solutions have a prefix that, {' or, '.join(limits)}. "
        "They get `too_long` and no labels."
    )


def _report_dropped_solutions(ledger: Ledger) -> None:
    """Warns only where next to nothing is left, since leaving out unsolved problems is part of the method."""
    message = f"{ledger.dropped_solutions} of {ledger.solutions} solutions were left out"
    advice = ""
    if ledger.unsolved_problems:
        message += f": {ledger.unsolved_problems} of the {ledger.problems} problems were never solved"
        advice = " Try a stronger model, easier problems or a larger n."
    if ledger.dropped_solutions > 0.9 * ledger.solutions:
        logger.warning("%s. Little is left to learn from.%s", message, advice)
    else:
        logger.info("%s.", message)


def warn_if_lopsided(
    solutions: Iterable[Solution], labels_of: Callable[[Solution], Sequence[bool]], what: str, task: Task
) -> None:
    """Warns of labels that are nearly all good or all bad, and names the cause. `what` is their name in the message."""
    labels = good = count = right = cut_off = unanswered = 0
    for solution in solutions:
        own = labels_of(solution)
        labels += len(own)
        good += sum(own)
        count += 1
        right += bool(solution.correct)
        cut_off += solution.cut_off
        if not (solution.correct or solution.is_episode):
            unanswered += task.final_answer(solution.text, solution.cut_off) is None
    if not labels:
        return
    good_share = good / labels
    if SMALLEST_CLASS <= good_share <= 1 - SMALLEST_CLASS:
        return

    mostly_good = good_share > 0.5
    if mostly_good:
        cause, remedy = "the model nearly always reaches the gold answer", "harder problems or a higher temperature"
    elif 2 * cut_off > count:
        cause, remedy = "most solutions hit the token limit", "a larger max_new_tokens"
    elif 2 * unanswered > count:
        cause = f"most solutions state no answer in the form `{task.answer_form}`"
        remedy = "more SFT or another answer_form"
    else:
        cause, remedy = "the model seldom reaches the gold answer", "a stronger model, easier problems or a larger n"
    logger.warning(
        f"{max(good_share, 1 - good_share):.0%} of the {labels} {what} are {'good' if mostly_good else 'bad'}, "
        f"because {cause} ({right} of {count} solutions are right, {cut_off} were cut off). "
        f"A reward model will learn little but that base rate. Try {remedy}."
    )
