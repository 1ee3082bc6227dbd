"""A finished run's sampling and labelling on a CPU: with no prefix cache, with one, and with one in bfloat16.

With no cache, the generator pads its batches and reads every prompt again in each round.

Example: python -m benchmarks.prefix_cache runs/counting --problems 16 --bfloat16
"""

import time
from pathlib import Path

import torch
import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.generation import Engine, load_generator, sample_solutions
from mshep_rl.labeling import label_solutions
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.records import by_problem


def main(run: Path, problems: int = 16, bfloat16: bool = False) -> None:
    recipe = load_recipe(str(run / "config.yaml"))
    validation = read_problems(run / "data" / "validation.jsonl")[:problems]
    pools = list(by_problem(read_solutions(run / "sample" / "solutions.jsonl")))[:problems]
    solutions = [solution for pool in pools for solution in pool]

    def timed(work: str, engine: Engine) -> tuple[float, list[object]]:
        generator = load_generator(run / "sft", recipe.task, engine)
        started = time.perf_counter()
        results: list[object]
        if work == "sampling":
            results = [row.text for row in sample_solutions(generator, validation, recipe.verify.n, recipe.verify)]
        else:
            results = [row.labels for row in label_solutions(generator, solutions, recipe.label)[0]]
        return time.perf_counter() - started, results

    rows = []
    for work in ("sampling", "labelling"):
        plain, expected = timed(work, Engine(backend="transformers", prefix_cache_gib=0))
        cached, found = timed(work, Engine(backend="transformers"))
        equal = sum(own == other for own, other in zip(found, expected, strict=True))
        again = ""
        if bfloat16:
            rounded, _ = timed(work, Engine(backend="transformers", cpu_dtype="bfloat16"))
            again = f"{cached / rounded:.2f}"
        rows.append([work, f"{plain:.1f}", f"{cached:.1f}", f"{plain / cached:.2f}", f"{equal} of {len(found)}", again])
    print(f"{torch.get_num_threads()} threads; avx512_bf16: {torch.cpu._is_avx512_bf16_supported()}")
    print_table(("work", "plain, s", "cached, s", "faster", "equal results", "bfloat16 faster again"), rows)


if __name__ == "__main__":
    typer.run(main)
