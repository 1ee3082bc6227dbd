"""Fine-tunes a generator on worked solutions."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.errors import DataError
from mshep_rl.models import prompt_ids, text_ids, unwrapped
from mshep_rl.packing import logits_at
from mshep_rl.processes import is_first_rank
from mshep_rl.records import Problem
from mshep_rl.tasks import Task
from mshep_rl.training.checkpoints import remove_checkpoints
from mshep_rl.training.fit import Batch, fit, length_limit
from mshep_rl.training.settings import Training

logger = logging.getLogger(__name__)

IGNORED = -100

Example = tuple[list[int], list[int]]
"""The ids of a prompt and of its response."""


def fine_tune(
    model: Any, tokenizer: Any, problems: Sequence[Problem], task: Task, settings: Training, seed: int, out: Path
) -> dict[str, Any]:
    """Trains on each problem's `solution`, with no loss on the prompt, and saves the model in `out`."""
    examples = [_example(problem, task, tokenizer) for problem in problems]
    kept = [example for example in examples if sum(map(len, example)) <= length_limit(model, settings)]
    if too_long := len(examples) - len(kept):
        logger.warning(
            "Left out %d of %d examples, which pass %d tokens.", too_long, len(examples), length_limit(model, settings)
        )
    report = fit(model, kept, _collate, _loss, settings, seed, out)
    if is_first_rank():
        tokenizer.save_pretrained(out)
        remove_checkpoints(out)
    return report | {"too_long": too_long}


def _loss(model: Any, batch: Batch) -> torch.Tensor:
    """Returns the mean cross-entropy of the responses' tokens. No other place gets logits."""
    if getattr(unwrapped(model).config, "output_router_logits", False):  # A mixture of experts adds a loss of its own.
        with_experts: torch.Tensor = model(**batch, use_cache=False).loss
        return with_experts
    next_tokens = batch["labels"][:, 1:]
    supervised = next_tokens != IGNORED
    logits, rows = logits_at(model, batch["input_ids"], supervised.nonzero().T)
    return -logits.log_softmax(-1)[rows, next_tokens[supervised]].mean()


def _example(problem: Problem, task: Task, tokenizer: Any) -> Example:
    if not problem.solution:
        raise DataError(f"problem {problem.id} has no worked `solution` to fine-tune on")
    prompt = prompt_ids(tokenizer, task.render(problem.problem, tokenizer))
    return prompt, [*text_ids(tokenizer, problem.solution), tokenizer.eos_token_id]


def _collate(examples: list[Example]) -> Batch:
    ids = [torch.tensor(prompt + response) for prompt, response in examples]
    labels = [torch.tensor([IGNORED] * len(prompt) + response) for prompt, response in examples]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }
