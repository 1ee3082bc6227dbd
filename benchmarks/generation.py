"""Our transformers generator beside plain batched `generate`, on labelling's work: N completions of each step's prefix.

Example: python -m benchmarks.generation runs/lab/sft runs/lab/sample/solutions.jsonl --task lab --prefixes 256
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import typer

from mshep_rl.data import read_solutions
from mshep_rl.generation import Engine, Request, Sampling, load_generator
from mshep_rl.generation.interface import request_ids
from mshep_rl.generation.local import continuation
from mshep_rl.models import load_model
from mshep_rl.models.plain_decoder import stop_ids
from mshep_rl.tasks import load_task


def main(
    model: str,
    solutions: str,
    task: str = "lab",
    prefixes: int = 256,
    n: int = 8,
    batch_size: int = 256,
    max_new_tokens: int = 64,
    rounds: int = 3,
) -> None:
    loaded = load_task(task)
    ours, (plain, tokenizer) = load_generator(model, loaded, Engine(backend="transformers")), load_model(model)
    tokenizer.padding_side = "left"
    every = [(row.problem, row.prefix(k)) for row in read_solutions(solutions) for k in range(1, len(row.steps))]

    def by_us(requests: list[Request], sampling: Sampling) -> list[str]:
        return [completion.text for drawn in ours.generate(requests, sampling) for completion in drawn]

    def by_generate(requests: list[Request], sampling: Sampling) -> list[str]:
        rows, texts = [request for request in requests for _ in range(request.n)], []
        options: dict[str, Any] = {"do_sample": False}
        if sampling.temperature:
            options = {"do_sample": True, "temperature": sampling.temperature, "top_k": 0}
        for start in range(0, len(rows), batch_size):
            prompts = [request_ids(row, loaded, tokenizer) for row in rows[start : start + batch_size]]
            batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(plain.device)
            ends = list(stop_ids(plain, tokenizer))
            output = plain.generate(**batch, max_new_tokens=max_new_tokens, eos_token_id=ends, **options)
            new = output[:, batch["input_ids"].shape[1] :].tolist()
            texts += [
                continuation(tokenizer, *row, loaded.hidden_tokens(tokenizer))
                for row in zip(rows[start:], prompts, new, strict=False)
            ]
        return texts

    def rate(generate: Callable[[list[Request], Sampling], list[str]]) -> float:
        requests = [Request(*pair, n=n, seed=n * k) for k, pair in enumerate(every[:prefixes])]
        started = time.perf_counter()
        generate(requests, Sampling(temperature=0.7, max_new_tokens=max_new_tokens, batch_size=batch_size))
        return n * len(requests) / (time.perf_counter() - started)

    single = [Request(*pair) for pair in every[:prefixes]]
    greedy = Sampling(temperature=0, max_new_tokens=max_new_tokens, batch_size=batch_size)
    equal = sum(a == b for a, b in zip(by_us(single, greedy), by_generate(single, greedy), strict=True))
    print(f"{equal} of {len(single)} greedy completions are equal; {torch.get_num_threads()} threads")
    theirs, own = map(statistics.median, zip(*((rate(by_generate), rate(by_us)) for _ in range(rounds)), strict=True))
    print(f"completions a second: generate {theirs:.2f}, ours {own:.2f}, ratio {own / theirs:.2f}")


if __name__ == "__main__":
    typer.run(main)
