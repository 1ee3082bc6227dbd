"""Tells the user what a labelling's settings will cost, and what it has lost or found to be wrong."""

import logging

from mshep_rl.evaluation.intervals import wilson
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.settings import MONTE_CARLO, Label, Labeling

logger = logging.getLogger(__name__)


def warn_of_settings(settings: Label) -> None:
    """A key with no effect is not refused, since an ablation's arms may differ in just the method."""
    methods = settings.methods
    in_use = {
        "adaptive": MONTE_CARLO in methods and settings.strategy == "adaptive",
        "check_share": MONTE_CARLO in methods,
        "judge": "judge" in methods,
        "nli_model": "nli" in methods,
        "consensus": settings.method == "consensus",
        "references": settings.needs_references,
    }
    for key in settings.model_dump(include={key for key, used in in_use.items() if not used}, exclude_defaults=True):
        logger.warning("`%s` has no effect with method=%s and strategy=%s.", key, settings.method, settings.strategy)


def warn_of_losses(ledger: Ledger, settings: Labeling) -> None:
    warn_of_timeouts(ledger.grader_timeouts, ledger.completions + ledger.solutions)
    if ledger.too_long_solutions:
        limits = []
        if settings.needs_completer:
            limits.append(f"max_new_tokens={settings.max_new_tokens}, passes the completer's")
        if "judge" in settings.methods:
            limits.append(f"judge.max_new_tokens={settings.judge.max_new_tokens}, passes the judge's")
        logger.warning(
            "%d of %d solutions have a prefix that, with %s context. They get `too_long` and no labels.",
            *(ledger.too_long_solutions, ledger.solutions, " context or, with ".join(limits)),
        )
    if 10 * ledger.cut_off_completions > ledger.completions:
        logger.warning(
            "%d of %d completions hit max_new_tokens=%d. They count as misses, so good steps may be labelled bad.",
            *(ledger.cut_off_completions, ledger.completions, settings.max_new_tokens),
        )
    if ledger.unreadable_replies:
        logger.warning(
            "%d of the judge's replies were cut off, or boxed no step's number. A solution with no other is left out.",
            ledger.unreadable_replies,
        )
    if ledger.problems_without_references:
        logger.warning(
            "%d of %d problems have no right solution to compare with, so all their steps are labelled bad. "
            "Give worked solutions as references=SOURCE, or set drop_unsolved=true.",
            *(ledger.problems_without_references, ledger.problems),
        )
    if ledger.long_nli_pairs:
        logger.warning("%d pairs of steps pass the NLI model's context, and count as unlike.", ledger.long_nli_pairs)
    if ledger.dropped_solutions:
        _report_left_out(ledger)
    if ledger.checked_solutions:
        low, high = wilson(share := ledger.faulty_solutions / ledger.checked_solutions, ledger.checked_solutions)
        logger.log(
            logging.WARNING if low > 0.1 else logging.INFO,
            f"Of {ledger.checked_solutions} right solutions that were checked, {share:.0%} ({low:.0%} to {high:.0%}) "
            "have a prefix from which no completion was right. The unchecked ones are labelled good throughout.",
        )


def _report_left_out(ledger: Ledger) -> None:
    """Leaving out unsolved problems is part of the method, so it is a warning only where next to nothing is left."""
    message = f"{ledger.dropped_solutions} of {ledger.solutions} solutions were left out"
    if ledger.unsolved_problems:
        message += f": {ledger.unsolved_problems} of the {ledger.problems} problems were never solved"
    if ledger.dropped_solutions > 0.9 * ledger.solutions:
        advice = " Try a stronger model, easier problems or a larger n."
        logger.warning("%s. Little is left to learn from.%s", message, advice if ledger.unsolved_problems else "")
    else:
        logger.info("%s.", message)
