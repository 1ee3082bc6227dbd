"""Peak memory of `mshep label` at one and ten times the problems.

Example: python -m benchmarks.labeling_memory runs/lab/sft
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.reading import cost_of
from mshep_rl import lab
from mshep_rl.data import write_jsonl

PROBLEMS = 1000


def main(model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (PROBLEMS, 10 * PROBLEMS):
            source, problems = Path(folder) / f"{count}.jsonl", list(lab.problems("train"))[:count]
            # Each problem's rows stand far apart, and carry 2 kB that must be kept.
            rows = (row.row() | {"response": row.solution, "notes": "x" * 2000} for _ in range(4) for row in problems)
            write_jsonl(source, rows)
            settings = ["strategy=fast", "n=1", "max_new_tokens=64", "--task", "lab", "--out", f"{source}.out.jsonl"]
            settings += ["--column", "answer=answer"]  # The lab's worked solutions may end in another answer.
            seconds, mib = cost_of("label", model, source, *settings)
            print(f"{count:,} problems: {seconds:.0f} s, {mib:.0f} MiB")


if __name__ == "__main__":
    main(sys.argv[1])
