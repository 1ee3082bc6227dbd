"""The strategies on real values: a completer that hits as often as the rollouts of published reasoning traces did.

Example: python -m benchmarks.replay r1_traces_with_values.jsonl
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import typer

from mshep_rl.cli.console import print_table
from mshep_rl.generation import Completion, Request, Sampling
from mshep_rl.labeling import label_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

_ALL = {"skip_unsolved": False, "keep_rollouts": 0}
"""A problem has one trace, and it may be wrong."""
ARMS: dict[str, dict[str, Any]] = {
    "paper": {"strategy": "paper"},
    "exact": {"strategy": "exact"},
    "fast": {"strategy": "fast"},
    "fast, all right ones checked": {"strategy": "fast", "check_share": 1},
    "adaptive": {"strategy": "adaptive", "adaptive": _ALL},
    "adaptive, error rate 0.1": {"strategy": "adaptive", "adaptive": _ALL | {"error_rate": 0.1}},
    "the same, 4 draws": {"strategy": "adaptive", "adaptive": _ALL | {"error_rate": 0.1, "draws": 4}},
}


class Replay:
    """Its steps are numbered lines, and a trace's value after k of them is `values[trace][k]`."""

    task = Task(answer_form="hashes")

    def __init__(self, values: dict[str, list[float]]) -> None:
        self._values = values

    def generate(self, requests: Sequence[Request], sampling: Sampling, advance: Any = None) -> list[list[Completion]]:
        drawn = []
        for request in requests:
            rng, value = random.Random(request.seed), self._values[request.problem][request.prefix.count("\n")]
            drawn.append([Completion(f"#### {int(rng.random() < value)}", "end", 0, 0) for _ in range(request.n)])
        return drawn

    def close(self) -> None:
        """It holds nothing."""


def main(traces: Path, most_steps: int = 16, draws: int = 20) -> None:
    values, solutions = {}, []
    for number, row in enumerate(map(json.loads, traces.read_bytes().splitlines())):
        sentences = len(row["value_before"])
        count = min(most_steps, sentences)
        name = str(number)
        values[name] = [row["value_before"][k * sentences // count] for k in range(count)]
        steps = [*(f"step {k}\n" for k in range(count - 1)), f"#### {int(row['correct'])}"]
        solutions.append(Solution(id=name, problem=name, answer="1", steps=steps))

    def labels(keys: dict[str, Any], seed: int) -> tuple[list[bool], Any]:
        rows, ledger = label_solutions(Replay(values), solutions, Label(**keys), seed)
        return [label for row in rows for label in (row.labels or [])[:-1]], ledger

    fresh, table = [labels(ARMS["paper"], draws + seed)[0] for seed in range(draws)], []
    for name, keys in ARMS.items():
        found, ledgers = zip(*(labels(keys, seed) for seed in range(draws)), strict=True)
        saving = sum(own.paper_completions for own in ledgers) / sum(own.completions for own in ledgers)
        agreement = fmean(a == b for pair in zip(found, fresh, strict=True) for a, b in zip(*pair, strict=True))
        checked = fmean(own.checked_solutions for own in ledgers)
        faulty = fmean(own.faulty_solutions for own in ledgers)
        table.append((name, f"{saving:.1f}×", f"{agreement:.1%}", f"{faulty:.1f} of {checked:.0f}" if checked else ""))
    print_table(("strategy", "fewer completions", "agree with a fresh paper draw", "faulty right traces"), table)


if __name__ == "__main__":
    typer.run(main)
