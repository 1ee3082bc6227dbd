"""`rule` or `nli` against the human labels of ProcessBench's GSM8K rows, with GSM8K's worked solutions as references.

Example: python -m benchmarks.references rule processbench_gsm8k.json gsm8k_test.jsonl
"""

from itertools import accumulate
from pathlib import Path
from statistics import fmean

import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.evaluation.processbench import first_error
from mshep_rl.labeling import label_solutions
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.settings import Label


def main(method: str, processbench: Path, gsm8k: Path, every: int = 1) -> None:
    """Only the wrong solutions count, since every method labels a right one good. `--every 4` takes a quarter."""
    wrong = [row for row in read_solutions(processbench) if not row.correct][::every]
    rows = [row for row in with_worked_solutions(wrong, read_problems(gsm8k)) if row.solution]
    table = []
    for name in ("outcome", method):
        labelled, ledger = label_solutions(None, rows, Label(method=name))
        pairs = [
            (ours.labels or [], list(accumulate(row.labels or [], min)))
            for ours, row in zip(labelled, rows, strict=True)
        ]
        steps = fmean(a == b for ours, true in pairs for a, b in zip(ours[:-1], true, strict=False))
        first = fmean(first_error(ours) == first_error(true) for ours, true in pairs)
        table.append((name, f"{steps:.1%}", f"{first:.1%}", f"{ledger.seconds:.0f}"))
    print_table((f"{len(rows)} wrong solutions", "non-final steps agree", "same first error", "seconds"), table)


if __name__ == "__main__":
    typer.run(main)
