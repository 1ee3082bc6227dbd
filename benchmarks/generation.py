"""Our generator beside batched `generate` of transformers, on labelling's work: N completions of each step's prefix.

It runs on the GPU if there is one, and then adds vLLM if that is installed. The model writes the solutions itself.
Each generator starts with an empty cache. `generate` gets our limit on rows, in batches of like length.
A CPU's default sizes are small: few completions end early or share a path, and those are where ours gains most.

Example: python -m benchmarks.generation HuggingFaceTB/SmolLM2-135M-Instruct gsm8k_test.jsonl
"""

import gc
import sys
import time
from collections.abc import Callable
from contextlib import closing
from importlib import util
from pathlib import Path
from typing import Any

import torch
import typer

from mshep_rl.data import read_problems
from mshep_rl.generation import Engine, Request, Sampling, load_generator, sample_solutions
from mshep_rl.generation.interface import PREFIX_CACHE_GIB, request_ids, seed_for
from mshep_rl.models import load_model
from mshep_rl.models.plain_decoder import stop_ids
from mshep_rl.runtime.machine import has_gpu
from mshep_rl.tasks import Task, load_task


def measure(
    model: str,
    problems: Path,
    task: str = "gsm8k",
    prefixes: int | None = None,
    solutions: int = 4,
    n: int = 8,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    prefix_cache_gib: float = PREFIX_CACHE_GIB,
    cpu_time: bool = False,
) -> dict[str, float]:
    """Returns how many times as fast as `generate` each generator is, under the keys `ours` and `vllm`.

    Args:
        model: A folder, or a name on the hub.
        problems: A file of problems, of which the first few are used.
        task: The task that gives the prompt and the step rule.
        prefixes: How many prefixes are completed. By default that is 512 on a GPU, and 8 on a CPU.
        solutions: The solutions to each problem, whose steps give the prefixes.
        n: The completions of each prefix.
        max_new_tokens: The most tokens in a completion. By default that is 512 on a GPU, and 64 on a CPU.
        batch_size: The most rows in a batch. `generate` gets half as many for as long as it runs out of memory.
        prefix_cache_gib: With 0, a CPU runs the decoder that a GPU does.
        cpu_time: Whether to count this process's CPU time, for a busy machine with no GPU.
    """
    gpu = has_gpu()
    loaded_task = load_task(task)
    clock = time.process_time if cpu_time else time.perf_counter
    sampling = Sampling(temperature=0.7, max_new_tokens=max_new_tokens or (512 if gpu else 64), batch_size=batch_size)
    engines = {"ours": Engine(backend="transformers", prefix_cache_gib=prefix_cache_gib)}
    if util.find_spec("vllm"):
        engines["vllm"] = Engine(backend="vllm")
    found = _prefixes(model, loaded_task, problems, prefixes or (512 if gpu else 8), solutions, sampling)
    requests = [Request(problem, prefix, n=n, seed=seed_for(k)) for k, (problem, prefix) in enumerate(found)]

    def timed(name: str, generate: Callable[[], list[int]]) -> float:
        started = clock()
        lengths = generate()
        seconds = clock() - started
        print(f"{name}: {len(lengths)} completions, {sum(lengths)} tokens, {seconds:.1f} s", file=sys.stderr)
        return seconds

    def seconds_of(name: str) -> float:
        with closing(load_generator(model, loaded_task, engines[name])) as generator:
            generator.generate([Request("1")], sampling.model_copy(update={"max_new_tokens": 2}))  # A warm-up.
            return timed(
                name, lambda: [row.generated_tokens for rows in generator.generate(requests, sampling) for row in rows]
            )

    baseline = _Generate(model, loaded_task, sampling)
    rows = sampling.batch_limit()
    while True:  # Only the attempt that fits is timed.
        try:
            theirs = timed(f"generate, {rows} rows at once", lambda: baseline.lengths(requests, rows))  # noqa: B023
            break
        except torch.OutOfMemoryError:
            if rows == 1:
                raise
            rows //= 2
    baseline.close()
    return {name: theirs / seconds_of(name) for name in engines}


def _prefixes(
    model: str, task: Task, problems: Path, count: int, solutions: int, sampling: Sampling
) -> list[tuple[str, str]]:
    """Returns the first distinct prefixes of the model's own solutions, each with its problem."""
    found: dict[tuple[str, str], None] = {}
    unused = read_problems(problems, task=task)
    with closing(load_generator(model, task, Engine(backend="transformers"))) as generator:
        while len(found) < count:
            if not unused:
                raise ValueError(f"the solutions to {problems} have only {len(found)} prefixes, not {count}")
            enough = 1 + count // (4 * solutions)
            for row in sample_solutions(generator, unused[:enough], solutions, sampling):
                found.update({(row.problem, row.prefix(k)): None for k in range(1, len(row.steps))})
            del unused[:enough]
    return list(found)[:count]


class _Generate:
    """The baseline: `generate` on batches that are padded on the left."""

    def __init__(self, model: str, task: Task, sampling: Sampling) -> None:
        self._model: Any
        self._model, self._tokenizer = load_model(model)
        self._task = task.for_tokenizer(self._tokenizer)
        self._stops = stop_ids(self._model, self._tokenizer)
        self._sampling = sampling
        self._generate([[0]], max_new_tokens=2)  # A warm-up.

    def lengths(self, requests: list[Request], batch_size: int) -> list[int]:
        """Completes the requests, and returns the number of tokens in each completion."""
        torch.manual_seed(0)
        prompts = [request_ids(request, self._task, self._tokenizer) for request in requests for _ in range(request.n)]
        prompts.sort(key=len, reverse=True)  # If memory runs out, it then does so early.
        lengths = []
        for start in range(0, len(prompts), batch_size):
            for ids in self._generate(prompts[start : start + batch_size], self._sampling.max_new_tokens):
                lengths.append(next((k for k, token in enumerate(ids, 1) if token in self._stops), len(ids)))
        return lengths

    def close(self) -> None:
        self._model = None
        gc.collect()
        torch.cuda.empty_cache()

    def _generate(self, prompts: list[list[int]], max_new_tokens: int) -> list[list[int]]:
        width = max(map(len, prompts))
        ids = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        output = self._model.generate(
            torch.tensor(ids, device=self._model.device),
            attention_mask=torch.tensor(mask, device=self._model.device),
            max_new_tokens=max_new_tokens,
            eos_token_id=list(self._stops),
            pad_token_id=min(self._stops),
            do_sample=True,
            temperature=self._sampling.temperature,
            top_k=0,  # These three undo what the model's own generation config may ask for.
            top_p=1.0,
            repetition_penalty=1.0,
        )
        return list(output[:, width:].tolist())


def main(
    model: str,
    problems: Path,
    task: str = "gsm8k",
    prefixes: int | None = None,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    prefix_cache_gib: float = PREFIX_CACHE_GIB,
    cpu_time: bool = False,
) -> None:
    sizes: dict[str, Any] = {"prefixes": prefixes, "max_new_tokens": max_new_tokens, "batch_size": batch_size}
    ratios = measure(model, problems, task, prefix_cache_gib=prefix_cache_gib, cpu_time=cpu_time, **sizes)
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.2f} times as fast as generate")


if __name__ == "__main__":
    typer.run(main)
