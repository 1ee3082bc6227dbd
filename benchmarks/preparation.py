"""Times the preparation of a PRM's training data, beside the plain way: all rows in a list, each tokenized alone.

The rows are in Math-Shepherd's format. They are made from GSM8K's worked solutions: 30 for each problem, in a random
order, with other numbers in each, so that hardly a step comes twice. Both ways must give the same examples.

Example: python -m benchmarks.preparation HuggingFaceTB/SmolLM2-135M-Instruct gsm8k_train.jsonl
"""

import hashlib
import random
import re
import resource
import tempfile
import time
from array import array
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import iter_solutions, read_problems, read_solutions, write_jsonl
from mshep_rl.data.formats import math_shepherd
from mshep_rl.models import load_tokenizer
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.tasks import Task
from mshep_rl.training import PrmTraining
from mshep_rl.training.examples import shared_examples
from mshep_rl.training.preparation import Example, Preparation, split_by_problem, step_targets

SETTINGS = PrmTraining()


def _rows(source: str, count: int) -> Iterator[dict[str, Any]]:
    rng, worked = random.Random(0), read_problems(source)

    def renumbered(text: str) -> str:
        return re.sub(r"\d+", lambda _: str(rng.randrange(1000)), text)

    problems = [(renumbered(row.problem), str(row.solution)) for row in rng.choices(worked, k=max(count // 30, 1))]
    for problem, solution in rng.choices(problems, k=count):
        *steps, answer = renumbered(solution).splitlines()
        steps[-1] += f" The answer is: {answer.removeprefix('#### ')}"
        steps = [f"Step {k}: {step}" for k, step in enumerate(steps, 1)]
        yield math_shepherd.to_row(problem, steps, [rng.random() < 0.5 for _ in steps])


def _plain(file: Path, encode: Encoder) -> str:
    training, _ = split_by_problem(read_solutions(file), SETTINGS.validation_share)
    examples, digest = [], hashlib.sha256()
    for row in training:
        whole = encode(row.problem, row.steps)
        targets = list(step_targets(row, SETTINGS).values())
        examples.append(Example(Encoded(array("i", whole.ids), whole.positions), targets, row.problem))
    for example in examples:
        digest.update(repr(example).encode())
    return digest.hexdigest()[:16]


def _ours(file: Path, encode: Encoder) -> str:
    prepared = Preparation(iter_solutions(file), Task(), SETTINGS)
    with shared_examples(partial(prepared.examples, encode, 10**6)) as examples:
        return examples.digest


def _measure(way: str, tokenizer: str, file: Path) -> tuple[str, float, float]:
    encode = Encoder(SETTINGS.encoding, load_tokenizer(tokenizer))
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    digest = {"plain": _plain, "ours": _ours}[way](file, encode)
    return digest, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def main(tokenizer: str, gsm8k: str, rows: int = 445_000) -> None:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(file := Path(folder) / "rows.jsonl", _rows(gsm8k, rows))
        for way in ("plain", "ours"):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results[way] = pool.submit(_measure, way, tokenizer, file).result()
    if results["plain"][0] != results["ours"][0]:
        raise SystemExit("the two ways gave different examples")
    table = [
        (way, f"{seconds:.1f}", f"{results['plain'][1] / seconds:.2f}", f"{peak / 2**30:.2f}")
        for way, (_, seconds, peak) in results.items()
    ]
    print_table((f"{rows:,} rows", "seconds", "times faster", "peak GiB"), table)


if __name__ == "__main__":
    typer.run(main)
