"""Each stage's work on a CPU: the plain way, with shared prefixes, and with those in bfloat16.

The plain way pads its batches, reads every prompt again in each round, and has vocabulary logits at every token.

Example: python -m benchmarks.cpu_speed runs/counting --problems 16 --bfloat16
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import typer
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.generation import Engine, Generator, load_generator, sample_solutions
from mshep_rl.labeling import label_solutions
from mshep_rl.models import CpuDtype, load_model, packing, prompt_ids, text_ids
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.records import by_problem
from mshep_rl.scoring.model import RewardModel

Work = Callable[[], Any]


class Stages:
    """Each method loads what its stage needs, and returns the work to be timed."""

    def __init__(self, run: Path, problems: int, plain: bool, dtype: CpuDtype) -> None:
        self.run, self.plain, self.dtype = run, plain, dtype
        self.recipe = load_recipe(str(run / "config.yaml"))
        self.problems = read_problems(run / "data" / "validation.jsonl")[:problems]
        self.pools = list(by_problem(read_solutions(run / "sample" / "solutions.jsonl")))[:problems]
        self.solutions = [solution for pool in self.pools for solution in pool]

    def sampling(self) -> Work:
        generator, settings = self._generator(), self.recipe.verify
        return lambda: [row.text for row in sample_solutions(generator, self.problems, settings.n, settings)]

    def labelling(self) -> Work:
        generator = self._generator()
        return lambda: [row.labels for row in label_solutions(generator, self.solutions, self.recipe.label)[0]]

    def scoring(self) -> Work:
        prm = RewardModel(self.run / "prm", cpu_dtype=self.dtype)
        return lambda: [round(min(row.step_scores or [0]), 3) for row in prm.score_solutions(self.solutions)]

    def training(self) -> Work:
        """The forward and backward pass of SFT, of a likelihood PRM and of PPO's actor, on 8 problems' solutions."""
        model, tokenizer = load_model(self.run / "sft", training=True)
        rows = [
            (prompt_ids(tokenizer, self.recipe.task.render(row.problem, tokenizer)), text_ids(tokenizer, row.text))
            for pool in self.pools[:8]
            for row in pool
        ]
        ids = pad_sequence([torch.tensor(prompt + response) for prompt, response in rows], batch_first=True)
        spans = [range(len(prompt) - 1, len(prompt + response) - 1) for prompt, response in rows]
        places = torch.tensor([(row, position) for row, span in enumerate(spans) for position in span]).T
        targets = ids[places[0], places[1] + 1]

        def step() -> list[float]:
            with torch.autocast("cpu", enabled=self.dtype == "bfloat16"):
                if self.plain:
                    log_probs = model(ids, use_cache=False).logits.log_softmax(-1)[places[0], places[1], targets]
                else:
                    logits, index = packing.logits_at(model, ids, places)
                    log_probs = logits.log_softmax(-1)[index, targets]
            (loss := -log_probs.mean()).backward()
            return [round(loss.item(), 4)]

        return step

    def _generator(self) -> Generator:
        return load_generator(self.run / "sft", self.recipe.task, Engine(backend="transformers", cpu_dtype=self.dtype))


def timed(stages: Stages, name: str) -> tuple[float, list[Any]]:
    way: AbstractContextManager[Any] = patch.object(packing, "ARCHITECTURES", ()) if stages.plain else nullcontext()
    with way:
        work = getattr(stages, name)()
        started = time.perf_counter()
        results = work()
        return time.perf_counter() - started, results


def main(run: Path, problems: int = 16, bfloat16: bool = False) -> None:
    rows = []
    for name in ("sampling", "labelling", "scoring", "training"):
        plain, expected = timed(Stages(run, problems, True, "float32"), name)
        shared, found = timed(Stages(run, problems, False, "float32"), name)
        equal = sum(own == other for own, other in zip(found, expected, strict=True))
        rows.append([name, f"{plain:.1f}", f"{shared:.1f}", f"{plain / shared:.2f}", f"{equal} of {len(found)}", ""])
        if bfloat16:
            rows[-1][-1] = f"{shared / timed(Stages(run, problems, False, 'bfloat16'), name)[0]:.2f}"
    print(f"{torch.get_num_threads()} threads; avx512_bf16: {torch.cpu._is_avx512_bf16_supported()}")
    print_table(("work", "plain, s", "shared, s", "faster", "equal results", "bfloat16 faster again"), rows)


if __name__ == "__main__":
    typer.run(main)
