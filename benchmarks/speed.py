"""The three costs of the method, each as a ratio to the plain way within this run, on the GPU if there is one.

MODEL generates and scores. SOLUTIONS is a file of solutions to GSM8K's problems, several to each. LAB is the folder
that `make demo` leaves, whose policy and PRM run PPO. Each part's own module says how it is measured.

Example: python -m benchmarks.speed HuggingFaceTB/SmolLM2-135M-Instruct gsm8k_example_model_solutions.jsonl runs/lab
"""

from pathlib import Path

import torch
import typer

from benchmarks import generation, ppo_iteration, scoring
from mshep_rl.cli.console import print_table, reported
from mshep_rl.runtime import machine


def main(model: str, solutions: Path, lab: Path) -> None:
    rollouts = generation.measure(model, solutions)
    scores = scoring.measure(model, solutions)
    torch.cuda.empty_cache()
    iteration = ppo_iteration.measure(lab)

    rows = [("rollouts: speed over batched `generate`", rollouts["ours"], "5 or more")]
    if "vllm" in rollouts:
        rows.append(("the same for vLLM", rollouts["vllm"], ""))
    rows += [
        ("scoring: speed over padded batches", scores["scoring_ratio"], "2 or more"),
        ("the same over batches sorted by length", scores["scoring_ratio_to_sorted"], ""),
        ("the largest difference of a score", scores["score_difference"], ""),
        ("PRM training: speed over padded batches", scores["training_ratio"], ""),
        ("PPO with a PRM: time over OpenRLHF's", iteration["with the PRM"], "1.05 or less"),
    ]
    print(torch.cuda.get_device_name() if machine.has_gpu() else "CPU", machine.versions())
    print_table(("ratio", "measured", "aim"), [(name, f"{value:.3g}", aim) for name, value, aim in rows])


if __name__ == "__main__":
    with reported():
        typer.run(main)
