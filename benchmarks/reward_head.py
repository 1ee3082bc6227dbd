"""A training step with logits at the steps alone, beside logits for the whole vocabulary at every token.

Example: python -m benchmarks.reward_head HuggingFaceTB/SmolLM2-135M-Instruct processbench_gsm8k.json
"""

import resource
import statistics
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_solutions
from mshep_rl.models import load_model
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.heads import label_logits
from mshep_rl.training import PrmTraining
from mshep_rl.training.preparation import make_examples
from mshep_rl.training.reward_model import collate_examples, reward_model_loss


def _train(name: str, source: str, whole: bool, batch_size: int, steps: int) -> tuple[list[float], list[float], float]:
    """Each step's loss and seconds, and the process's peak GiB."""
    model, tokenizer = load_model(name, training=True)
    settings = PrmTraining()
    encode, optimizer = Encoder(settings.encoding, tokenizer), torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    examples = list(make_examples(read_solutions(source)[: batch_size * steps], settings, encode, 2048, Counter()))
    losses, seconds = [], []
    for start in range(0, len(examples), batch_size):
        started = time.perf_counter()
        ids, places, targets = collate_examples(examples[start : start + batch_size]).values()
        if whole:
            logits = model(ids, use_cache=False).logits[places[0], places[1]][:, encode.label_ids]
        else:
            logits = label_logits(model, model.get_output_embeddings(), ids, places, encode.label_ids)
        (loss := reward_model_loss(logits, targets) / len(targets)).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - started)
    return losses, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(model: str, solutions: str, batch_size: int = 2, steps: int = 6) -> None:
    runs = []
    for whole in (True, False):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            runs.append(pool.submit(_train, model, solutions, whole, batch_size, steps).result())
    (their_losses, their_seconds, _), (losses, seconds, _) = runs
    rows = [(name, f"{sum(run[1]):.1f}", f"{run[2]:.2f}") for name, run in zip(("whole", "ours"), runs, strict=True)]
    print_table(("logits", f"seconds for {steps} steps", "peak GiB"), rows)
    print(f"median ratio a step: {statistics.median(a / b for a, b in zip(their_seconds, seconds, strict=True)):.2f}")
    print(f"largest difference in loss: {max(abs(a - b) for a, b in zip(their_losses, losses, strict=True)):.1e}")


if __name__ == "__main__":
    typer.run(main)
