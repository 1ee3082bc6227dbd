"""Our grader beside math-verify and OpenRLHF's: accuracy and speed on labelled rows, and the cost of hostile ones.

Example: python -m benchmarks.grading real.jsonl tests/data/grading_cases.jsonl    # `response`, `gold`, `correct`
"""

import json
import logging
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from mshep_rl.cli.console import print_table
from mshep_rl.grading import assess, grade

ROUNDS = 3
HOSTILE = {
    "9**9**9": "#### 9**9**9",
    "a huge factorial": r"\boxed{(10^{9})!}",
    "5,000 nested brackets": r"\boxed{" + "(" * 5000 + "1" + ")" * 5000 + "}",
    "a tower inside a sine": r"\boxed{\sin(9^{9^{9^{9}}})}",
    "a high power of a sum": r"\boxed{(a+b+c+d+\sqrt[3]{2})^{99999}}",
    "a long product": r"\boxed{" + "(x+y+1)" * 140 + "}",
    **{
        f"1 MB of {piece!r}": piece * (10**6 // len(piece))
        for piece in (r"\boxed{", r"\boxed{1} ", "The answer is ", "#### 1\n", "$", "1 or ", " ", "\nQ:", r"\(", "a ")
    },
}


def _ours() -> Callable[[str, str], bool]:
    return grade


def _math_verify() -> Callable[[str, str], bool]:
    from math_verify import parse, verify

    return lambda response, gold: bool(verify(parse(f"${gold}$"), parse(response)))


def _openrlhf() -> Callable[[str, str], bool]:
    """It looks only for a box, as OpenRLHF's example reward function does."""
    from openrlhf.utils.math_utils import extract_boxed_answer, grade_answer

    return lambda response, gold: bool(grade_answer(extract_boxed_answer(response), gold))


def _measure(load: Callable[[], Callable[[str, str], bool]], rows: list[dict[str, Any]]) -> tuple[list[bool], float]:
    """Runs in a new process, so every cache is empty. One comparison first loads SymPy, for each grader alike."""
    logging.disable(logging.WARNING)
    grader = load()
    grader(r"\boxed{\sqrt[3]{16}}", r"2\sqrt[3]{2}")
    started = time.perf_counter()
    return [grader(row["response"], row["gold"]) for row in rows], time.perf_counter() - started


def _in_a_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _hostile(response: str) -> tuple[str, float]:
    """From cold, so the time takes in the worker's start."""
    started = time.perf_counter()
    reason, seconds = assess(response, "2").reason, time.perf_counter() - started
    assert grade(r"\boxed{\log_2 4}", "2"), "the grader did not survive"
    return reason, seconds


def main(paths: list[str]) -> None:
    for path in paths:
        rows = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
        table, baseline = [], 0.0
        for name, load in {"math-verify": _math_verify, "OpenRLHF": _openrlhf, "ours": _ours}.items():
            runs = [_in_a_new_process(_measure, load, rows) for _ in range(ROUNDS)]
            counts = Counter((verdict, row["correct"]) for verdict, row in zip(runs[0][0], rows, strict=True))
            right, rate = counts[True, True] + counts[False, False], len(rows) / statistics.median(s for _, s in runs)
            baseline = baseline or rate
            cells = f"{right} ({right / len(rows):.2%})", counts[True, False], counts[False, True], round(rate)
            table.append((name, *map(str, cells), f"{rate / baseline:.1f}"))
        print(f"{path}: {len(rows)} rows", dict(Counter(assess(row["response"], row["gold"]).reason for row in rows)))
        print_table(("grader", "right", "false positives", "false negatives", "rows/s", "ratio"), table)
        boxed = [row for row in rows if row["correct"] and row["response"].count("\\boxed") == 1]
        found = sum(
            grade(re.sub(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1", r["response"]), r["gold"]) for r in boxed
        )
        print(f"With the box taken off, {found} of {len(boxed)} right answers are still found.")
    costs = {name: _in_a_new_process(_hostile, response) for name, response in HOSTILE.items()}
    print_table(("response", "reason", "seconds"), [(name, why, f"{s:.2f}") for name, (why, s) in costs.items()])


if __name__ == "__main__":
    main(sys.argv[1:])
