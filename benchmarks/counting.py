"""The table of the ablation `counting`: each policy's paired gain over SFT, and its accuracy on BIG-Bench Hard.

Example: python -m benchmarks.counting runs/counting-arms object_counting.json
"""

import json
from contextlib import closing
from pathlib import Path

import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_solutions, write_records
from mshep_rl.evaluation.intervals import paired_gain
from mshep_rl.generation import Sampling, load_generator, sample_solutions
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.records import Problem

BBH_TOKENS = 160
"""Its lists are several times as long as ours."""


def correct_in(file: Path) -> list[bool]:
    return [bool(row.correct) for row in read_solutions(file)]


def on_bbh(run: Path, stage: str, bbh: Path) -> list[bool]:
    """Returns which of its problems a stage's model gets right. The answers are kept beside the model."""
    if not (answers := run / stage / "bbh.jsonl").is_file():
        recipe = load_recipe(str(run / "config.yaml"))
        examples = enumerate(json.loads(bbh.read_bytes())["examples"])
        problems = [Problem(id=str(k), problem=row["input"], answer=row["target"]) for k, row in examples]
        greedy = Sampling(temperature=0, max_new_tokens=BBH_TOKENS, batch_size=recipe.evaluate.batch_size)
        with closing(load_generator(run / stage, recipe.task, recipe.on_cpu(recipe.engine))) as generator:
            write_records(answers, sample_solutions(generator, problems, 1, greedy))
    return correct_in(answers)


def cells(own: list[bool], sft: list[bool]) -> list[str]:
    gain = paired_gain(own, sft)
    assert gain.mean is not None and gain.interval
    low, high = (100 * bound for bound in gain.interval)
    return [f"{100 * sum(own) / len(own):.1f}", f"{100 * gain.mean:+.1f} ({low:+.1f} to {high:+.1f})"]


def main(ablation: Path, bbh: Path, seed: int = 0) -> None:
    start = ablation / "step_ppo" / f"seed-{seed}"
    sft, sft_on_bbh = correct_in(start / "evaluate" / "sft_test.jsonl"), on_bbh(start, "sft", bbh)
    rows = [["sft", *cells(sft, sft), *cells(sft_on_bbh, sft_on_bbh)]]
    for run in sorted(ablation.glob(f"*/seed-{seed}")):
        recipe = load_recipe(str(run / "config.yaml"))
        if (answers := run / "evaluate" / f"{recipe.policy}_test.jsonl").is_file():
            outside = on_bbh(run, recipe.method, bbh)
            rows.append([run.parent.name, *cells(correct_in(answers), sft), *cells(outside, sft_on_bbh)])
    print_table((f"seed {seed}", "test %", "gain", "BBH %", "gain"), rows)


if __name__ == "__main__":
    typer.run(main)
