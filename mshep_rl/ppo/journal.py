"""What a run writes in `--ckpt.output_dir` beside its model."""

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from mshep_rl.data import write_json, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.ppo.alarms import WINDOW, grading_warning, hacking_warning

METRICS_FILE, SAMPLES_FILE, SETTINGS_FILE = "metrics.jsonl", "samples.jsonl", "rewards.json"
VALIDATION_FILE = "validation.jsonl"


class Journal:
    def __init__(self, folder: Path, settings: dict[str, Any], done: int) -> None:
        """Rows past the `done` iterations are of a run that this one replaces, and move to `*.superseded.jsonl`."""
        self._folder = folder
        write_json(folder / SETTINGS_FILE, settings)
        self._rewind(SAMPLES_FILE, done)
        self._rewind(VALIDATION_FILE, done)
        self._rows = self._rewind(METRICS_FILE, done)

    def add_metrics(self, iteration: int, status: dict[str, Any]) -> str | None:
        """Returns a warning if one is due. That of hacking is repeated once a window while its cause lasts."""
        row: dict[str, Any] = {"iteration": iteration}
        row |= {name: value for name, value in status.items() if isinstance(value, int | float)}
        self._rows.append(row)
        warning = hacking_warning(self._rows)
        status["mshep/hacking"] = row["mshep/hacking"] = float(warning is not None)
        warning = warning if len(self._rows) > 1 else grading_warning(row)
        if warning and not any("warning" in earlier for earlier in self._rows[-WINDOW:]):
            row["warning"] = warning
        _append(self._folder / METRICS_FILE, [row])
        return row.get("warning")

    def add_samples(self, iteration: int, records: Iterable[dict[str, Any]]) -> None:
        _append(self._folder / SAMPLES_FILE, ({"iteration": iteration, **record} for record in records))

    def add_validation(self, iteration: int, figures: dict[str, float]) -> None:
        """`figures` are those of OpenRLHF's evaluation, which has a pass@1 for each source of prompts.

        They replace any of the same iteration, which a resumed run evaluates again.
        """
        if shares := [value for name, value in figures.items() if name.endswith("_pass1")]:
            self._rewind(VALIDATION_FILE, iteration - 1)
            _append(self._folder / VALIDATION_FILE, [{"iteration": iteration, "accuracy": fmean(shares), **figures}])

    def _rewind(self, name: str, done: int) -> list[dict[str, Any]]:
        path = self._folder / name
        rows = follow_jsonl(path)()
        if later := [row for row in rows if row.get("iteration", done + 1) > done]:
            _append(path.with_suffix(".superseded.jsonl"), later)
        kept = [row for row in rows if row.get("iteration", done + 1) <= done]
        if path.exists():
            write_jsonl(path, kept)  # Also drops a last row that a kill cut short.
        return kept


def _append(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
