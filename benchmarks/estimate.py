"""Compares the times that a trial predicts with those that a finished run took. The aim is a factor of 2.

Example:
    mshep run lab --out runs/lab --trial
    mshep run lab --out runs/lab
    python -m benchmarks.estimate runs/lab
"""

import argparse
import sys
from pathlib import Path

from mshep_rl.cli.console import print_table
from mshep_rl.pipeline.checks import dry_run
from mshep_rl.pipeline.results import load_run

FACTOR = 2
SHARE_THAT_MATTERS = 0.05
"""A stage that takes less of the run's time is shown, but not held to the aim."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="A finished run's folder, with its trial inside.")
    run = load_run(parser.parse_args().run)
    states = dry_run(run.recipe, run.folder)
    estimated = {name: state.seconds for name, state in states.items() if state.seconds and name in run.seconds}
    if not estimated:
        sys.exit(f"{run.folder} has no trial with the run's settings: give its command again with --trial")
    taken = {name: run.seconds[name] for name in estimated}
    estimated["in all"], taken["in all"] = sum(estimated.values()), sum(taken.values())

    ratios = {name: estimated[name] / taken[name] for name in taken}
    rows = [(name, f"{estimated[name]:.0f}", f"{taken[name]:.0f}", f"{ratios[name]:.2f}") for name in taken]
    print_table(("stage", "estimated seconds", "seconds taken", "ratio"), rows)
    that_matter = [name for name in taken if taken[name] >= SHARE_THAT_MATTERS * taken["in all"]]
    missed = [name for name in that_matter if not 1 / FACTOR <= ratios[name] <= FACTOR]
    if missed:
        sys.exit(f"Off by more than a factor of {FACTOR}: {', '.join(missed)}")


if __name__ == "__main__":
    main()
