"""The time that PPO takes to save its sample for `mshep inspect`, over an iteration's time, in one real run.

The run logs both. The iteration's time leaves out generation and scoring, so the true share is smaller.

Example: python -m benchmarks.recording runs/lab
"""

from pathlib import Path

import typer

from mshep_rl.cli.console import print_metrics, reported
from mshep_rl.data.files import follow_jsonl
from mshep_rl.experiments.inspection import find_ppo_folder, load_sample
from mshep_rl.ppo.batch_samples import SAMPLES_FOLDER
from mshep_rl.ppo.metrics import METRICS_FILE

PHASES = ("timing/make_experience", "timing/ppo_train", "timing/broadcast")


def main(folder: Path) -> None:
    folder = find_ppo_folder(folder)
    load_sample(folder, None)  # This refuses a run that has none.
    rows = follow_jsonl(folder / METRICS_FILE)()
    saving = sum(row["timing/batch_sample"] for row in rows)
    training = sum(row[phase] for row in rows for phase in PHASES)
    sizes = [path.stat().st_size for path in (folder / SAMPLES_FOLDER).glob("*.gz")]
    metrics = {
        "iterations": len(rows),
        "milliseconds to save a sample": 1000 * saving / len(rows),
        "percent of an iteration (the aim is 2 or less)": 100 * saving / training,
        "kilobytes a sample": sum(sizes) / len(sizes) / 1000,
    }
    print_metrics(metrics, as_json=False)


if __name__ == "__main__":
    with reported():
        typer.run(main)
