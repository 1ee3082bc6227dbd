"""A small solution and the settings with which the lab's model reads it, for the tests of reward models."""

import random
from contextlib import contextmanager

import torch

from mshep_rl.lab.model import new_tokenizer
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from tests.helpers import wide_model

LAB = Encoding(tag="\n", separator="")
PROBLEM = "Start 1 ?"
STEPS = ["#1 1 +2 = 3\n", "#2 3\n", "The answer is: 3"]
SHORT_TRAINING = (
    r'encoding.tag="\n" encoding.separator="" lr=1e-3 steps=12 batch_size=4 checkpoint_steps=5 validation_share=0.2'
)
"""The settings of `mshep train-rm` for a training of a few seconds."""


def solution(steps=STEPS, **fields):
    return Solution(**{"id": "1", "problem": PROBLEM, "answer": "3", "steps": steps} | fields)


def uneven_solutions(problems):
    """Four labelled solutions to each problem. Their lengths vary as much as those of a real model's do."""
    rng = random.Random(0)

    def numbers(count):
        return " ".join(str(rng.randrange(100)) for _ in range(count))

    rows = []
    for k in range(problems):
        problem = f"Start {numbers(rng.randint(8, 24))} ?"
        for _ in range(4):
            steps = [f"{numbers(rng.randint(3, 12))}\n" for _ in range(1 + int(rng.lognormvariate(1.3, 0.7)))]
            labels = [rng.random() < 0.5 for _ in steps]
            rows.append(solution(steps, id=str(k), problem=problem, labels=labels, correct=labels[-1]))
    return rows


def save_tiny_prm(folder, architecture):
    """Saves an untrained PRM of this architecture with the lab's tokenizer, and returns its folder."""
    tokenizer = new_tokenizer()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "head_dim": 4, "eos_token_id": 1}
    for part in (wide_model(architecture, **sizes), tokenizer):
        part.save_pretrained(folder)
    Card(kind="prm", encoding=LAB, step_rule="line", prompt="{problem}\n").save(folder)
    return folder


@contextmanager
def embedded_ids():
    """Yields a list of the ids that any model is given, pass by pass. In the lab's vocabulary, only padding is 0."""
    passes = []

    def record(module, arguments):
        if isinstance(module, torch.nn.Embedding):
            passes.append(arguments[0].flatten())

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        yield passes
