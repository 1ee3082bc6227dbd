"""Writes a run's metrics and samples in `--ckpt.output_dir`, and warns of misread answers and of reward hacking."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mshep_rl.data import write_json, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.ppo.metrics import Metrics, Sample
from mshep_rl.ppo.plan import SavedRewards
from mshep_rl.steps.rules import ONE_STEP_WARNING

METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
VALIDATION_FILE = "validation.jsonl"
REWARDS_FILE = "rewards.json"

WINDOW = 10
"""The number of iterations that are averaged to look for hacking, since one batch is noisy."""
SHORT_WINDOW = 4
"""The length of a second window, which sees a quick change sooner."""
STANDARD_ERRORS = 3
ACCURACY_FALL = 0.05
STEP_GROWTH = 0.1
STEP_COLLAPSE = 0.4
OTHER_FORM_SHARE = 0.25
ONE_STEP_SHARE = 0.5

Row = dict[str, Any]
"""A line of one of these files. Each has an `iteration`, and OpenRLHF decides many of the other keys."""


class Journal:
    """The files that a run writes beside its model."""

    def __init__(self, folder: Path, rewards: SavedRewards, done: int) -> None:
        """Opens the files of a run that has finished `done` iterations. Later rows move to `*.superseded.jsonl`."""
        self._folder = folder
        write_json(folder / REWARDS_FILE, rewards)
        self._rewind(SAMPLES_FILE, done)
        self._rewind(VALIDATION_FILE, done)
        self._rows = self._rewind(METRICS_FILE, done)

    def add_metrics(self, iteration: int, status: dict[str, object]) -> str | None:
        """Saves the numbers in OpenRLHF's `status`, adds `mshep/hacking` to it, and returns a warning if one is due.

        The warning of hacking is repeated once a window while its cause lasts.
        """
        row: Row = {"iteration": iteration}
        row |= {name: value for name, value in status.items() if isinstance(value, int | float)}
        self._rows.append(row)
        hacking = hacking_warning(self._rows)
        status["mshep/hacking"] = row["mshep/hacking"] = float(hacking is not None)
        warning = grading_warning(row) if len(self._rows) == 1 else hacking
        warned_lately = any("warning" in earlier for earlier in self._rows[-WINDOW:])
        if warning and not warned_lately:
            row["warning"] = warning
        _append(self._folder / METRICS_FILE, [row])
        return row.get("warning")

    def add_samples(self, iteration: int, samples: Iterable[Sample]) -> None:
        _append(self._folder / SAMPLES_FILE, ({"iteration": iteration, **sample.row()} for sample in samples))

    def add_validation(self, iteration: int, metrics: Metrics) -> None:
        """Saves the metrics of OpenRLHF's evaluation, which has a pass@1 for each source of prompts.

        They replace any of the same iteration, which a resumed run evaluates again.
        """
        accuracies = [value for name, value in metrics.items() if name.endswith("_pass1")]
        if accuracies:
            self._rewind(VALIDATION_FILE, iteration - 1)
            row = {"iteration": iteration, "accuracy": fmean(accuracies), **metrics}
            _append(self._folder / VALIDATION_FILE, [row])

    def _rewind(self, name: str, done: int) -> list[Row]:
        """Cuts a file back to its first `done` iterations, and returns their rows."""
        path = self._folder / name
        kept, superseded = [], []
        for row in follow_jsonl(path)():
            if row.get("iteration", done + 1) <= done:
                kept.append(row)
            else:
                superseded.append(row)
        if superseded:
            _append(path.with_suffix(".superseded.jsonl"), superseded)
        if path.exists():
            write_jsonl(path, kept)  # This also drops a last row that a kill cut short.
        return kept


def _append(path: Path, rows: Iterable[Row]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def grading_warning(first_batch: Mapping[str, float]) -> str | None:
    """Returns a warning if the first batch looks misgraded. Accuracy that starts at 0 cannot fall to show it."""
    other_form = first_batch["mshep/other_form"]
    if other_form > OTHER_FORM_SHARE:
        return (
            f"{other_form:.0%} of the responses state an answer in another form than the task's, which counts as none. "
            "Unless the policy is meant to learn that form, change the task's answer_form."
        )
    if not first_batch["mshep/accuracy"]:
        return (
            f"No response of the first batch is right, and {first_batch['mshep/cut_off']:.0%} were cut off. "
            "Compare the responses with their gold answers in samples.jsonl."
        )
    one_step = first_batch.get("mshep/one_step", 0)
    if one_step > ONE_STEP_SHARE and "mshep/step_score" in first_batch:
        return f"{one_step:.0%} of the responses {ONE_STEP_WARNING}"
    return None


def hacking_warning(rows: Sequence[Metrics]) -> str | None:
    """Returns a warning if the last window of iterations, set against any earlier one, shows reward hacking.

    The reward must have risen while accuracy fell, or the step count grew or collapsed, each by more than the noise.
    """
    return _compare_windows(rows, WINDOW) or _compare_windows(rows, SHORT_WINDOW)


def _compare_windows(rows: Sequence[Metrics], size: int) -> str | None:
    if len(rows) < 2 * size:
        return None
    reward = _Trend(rows, "mshep/reward", size)
    accuracy = _Trend(rows, "mshep/accuracy", size)
    steps = _Trend(rows, "mshep/steps", size)
    rose = reward.change > reward.noise
    fell = -accuracy.change > np.maximum(accuracy.noise, ACCURACY_FALL)
    grew = steps.change > np.maximum(steps.noise, STEP_GROWTH * steps.earlier)
    collapsed = -steps.change > np.maximum(steps.noise, STEP_COLLAPSE * steps.earlier)
    suspect_windows = np.flatnonzero(rose & (fell | grew | collapsed)).tolist()
    if not suspect_windows:
        return None

    start = max(suspect_windows, key=lambda window: (fell[window], reward.change[window]))
    signs = []
    if fell[start]:
        signs.append(f"accuracy fell from {accuracy.earlier[start]:.0%} to {accuracy.now:.0%}")
    if grew[start] or collapsed[start]:
        verb = "grew" if grew[start] else "collapsed"
        signs.append(f"steps a response {verb} from {steps.earlier[start]:.1f} to {steps.now:.1f}")
    return (
        f"The reward may be hacked: from iterations {_span(rows[start : start + size])} to {_span(rows[-size:])}, "
        f"it rose from {reward.earlier[start]:.2f} to {reward.now:.2f} while {' and '.join(signs)}. "
        "Read the wrong responses with the highest rewards in samples.jsonl."
    )


class _Trend:
    """One metric's mean in the last window of iterations, beside its mean in each earlier window."""

    def __init__(self, rows: Sequence[Metrics], key: str, size: int) -> None:
        series = np.array([row[key] for row in rows], float)
        windows = sliding_window_view(series[:-size], size)
        last = series[-size:]
        self.earlier = windows.mean(axis=1)
        self.now = last.mean()
        self.change = self.now - self.earlier
        if size == WINDOW:
            self.noise = STANDARD_ERRORS * np.sqrt((windows.var(axis=1, ddof=1) + last.var(ddof=1)) / size) + 1e-9
        else:  # So few iterations cannot tell their own noise. How far each is from its neighbours' line can.
            variance = np.square(np.diff(series, 2)).mean() / 6
            self.noise = (STANDARD_ERRORS + 1) * np.sqrt(2 * variance / size) + 1e-9


def _span(rows: Sequence[Metrics]) -> str:
    return f"{rows[0]['iteration']}-{rows[-1]['iteration']}"
