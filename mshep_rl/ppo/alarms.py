"""Looks in a run's metrics for the marks of a misread answer, and of reward hacking."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mshep_rl.steps.rules import ONE_STEP

WINDOW, SHORT_WINDOW = 10, 4
"""Iterations that are averaged, since one batch is noisy. The short window sees a quick change sooner."""
STANDARD_ERRORS = 3
ACCURACY_FALL = 0.05
STEP_GROWTH = 0.1
STEP_COLLAPSE = 0.4
OTHER_FORM_SHARE = 0.25


def grading_warning(row: Mapping[str, Any]) -> str | None:
    """For a run's first batch: accuracy that starts at 0 has no room to fall, so nothing else would tell."""
    if (share := row["mshep/other_form"]) > OTHER_FORM_SHARE:
        return (
            f"{share:.0%} of the responses state an answer in another form than the task's, which counts as none. "
            "Unless the policy is meant to learn that form, change the task's answer_form."
        )
    if not row["mshep/accuracy"]:
        return (
            f"No response of the first batch is right, and {row['mshep/cut_off']:.0%} were cut off. "
            "Compare the responses with their gold answers in samples.jsonl."
        )
    if (share := row.get("mshep/one_step", 0)) > 0.5 and "mshep/step_score" in row:
        return f"{share:.0%} of the responses {ONE_STEP}"
    return None


def hacking_warning(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """Sets the last window of iterations against each earlier one.

    Reward must have risen while accuracy fell, or the step count grew or collapsed, each by more than the noise.
    """
    return _compare_windows(rows, WINDOW) or _compare_windows(rows, SHORT_WINDOW)


def _compare_windows(rows: Sequence[Mapping[str, Any]], size: int) -> str | None:
    if len(rows) < 2 * size:
        return None
    reward, accuracy, steps = (_Trend(rows, f"mshep/{name}", size) for name in ("reward", "accuracy", "steps"))
    fell = -accuracy.change > np.maximum(accuracy.noise, ACCURACY_FALL)
    grew = steps.change > np.maximum(steps.noise, STEP_GROWTH * steps.earlier)
    collapsed = -steps.change > np.maximum(steps.noise, STEP_COLLAPSE * steps.earlier)
    (marked,) = np.nonzero((reward.change > reward.noise) & (fell | grew | collapsed))
    if not marked.size:
        return None
    then = max(marked.tolist(), key=lambda window: (fell[window], reward.change[window]))
    signs = []
    if fell[then]:
        signs.append(f"accuracy fell from {accuracy.earlier[then]:.0%} to {accuracy.now:.0%}")
    if grew[then] or collapsed[then]:
        verb = "grew" if grew[then] else "collapsed"
        signs.append(f"steps a response {verb} from {steps.earlier[then]:.1f} to {steps.now:.1f}")
    return (
        f"The reward may be hacked: from iterations {_span(rows[then : then + size])} to {_span(rows[-size:])}, "
        f"it rose from {reward.earlier[then]:.2f} to {reward.now:.2f} while {' and '.join(signs)}. "
        "Read the best-paid wrong responses in samples.jsonl."
    )


class _Trend:
    def __init__(self, rows: Sequence[Mapping[str, Any]], key: str, size: int) -> None:
        series = np.array([row[key] for row in rows], float)
        windows, last = sliding_window_view(series[:-size], size), series[-size:]
        self.earlier, self.now = windows.mean(axis=1), last.mean()
        self.change = self.now - self.earlier
        if size == WINDOW:
            self.noise = STANDARD_ERRORS * np.sqrt((windows.var(axis=1, ddof=1) + last.var(ddof=1)) / size) + 1e-9
        else:  # So few iterations cannot tell their own noise. How far each is from its neighbours' line can.
            variance = np.square(np.diff(series, 2)).mean() / 6
            self.noise = (STANDARD_ERRORS + 1) * np.sqrt(2 * variance / size) + 1e-9


def _span(rows: Sequence[Mapping[str, Any]]) -> str:
    return f"{rows[0]['iteration']}-{rows[-1]['iteration']}"
