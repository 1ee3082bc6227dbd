"""Looks in a run's metrics for the marks of a misread answer, and of reward hacking."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW = 10
"""Iterations that are averaged, since one batch is noisy."""
STANDARD_ERRORS = 3
ACCURACY_FALL = 0.05
STEP_GROWTH = 0.1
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
    return None


def hacking_warning(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """Sets the last window of iterations against each earlier one.

    Reward must have risen, and accuracy fallen or the step count grown, each by more than the noise.
    """
    if len(rows) < 2 * WINDOW:
        return None
    reward, accuracy, steps = (_Trend(rows, f"mshep/{name}") for name in ("reward", "accuracy", "steps"))
    fell = -accuracy.change > np.maximum(accuracy.noise, ACCURACY_FALL)
    grew = steps.change > np.maximum(steps.noise, STEP_GROWTH * steps.earlier)
    (marked,) = np.nonzero((reward.change > reward.noise) & (fell | grew))
    if not marked.size:
        return None
    then = max(marked.tolist(), key=lambda window: (fell[window], reward.change[window]))
    signs = []
    if fell[then]:
        signs.append(f"accuracy fell from {accuracy.earlier[then]:.0%} to {accuracy.now:.0%}")
    if grew[then]:
        signs.append(f"steps a response grew from {steps.earlier[then]:.1f} to {steps.now:.1f}")
    return (
        f"The reward may be hacked: from iterations {_span(rows[then : then + WINDOW])} to {_span(rows[-WINDOW:])}, "
        f"it rose from {reward.earlier[then]:.2f} to {reward.now:.2f} while {' and '.join(signs)}. "
        "Read the best-paid wrong responses in samples.jsonl."
    )


class _Trend:
    def __init__(self, rows: Sequence[Mapping[str, Any]], key: str) -> None:
        series = np.array([row[key] for row in rows], float)
        windows, last = sliding_window_view(series[:-WINDOW], WINDOW), series[-WINDOW:]
        self.earlier, self.now = windows.mean(axis=1), last.mean()
        self.change = self.now - self.earlier
        self.noise = STANDARD_ERRORS * np.sqrt((windows.var(axis=1, ddof=1) + last.var(ddof=1)) / WINDOW) + 1e-9


def _span(rows: Sequence[Mapping[str, Any]]) -> str:
    return f"{rows[0]['iteration']}-{rows[-1]['iteration']}"
