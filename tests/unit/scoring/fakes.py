"""A small solution and the settings with which the lab's model reads it, for the tests of reward models."""

from mshep_rl.records import Solution
from mshep_rl.scoring.encoding import Encoding

LAB = Encoding(tag="\n", separator="")
PROBLEM = "Start 1 ?"
STEPS = ["#1 1 +2 = 3\n", "#2 3\n", "The answer is: 3"]
SHORT_TRAINING = (
    r'encoding.tag="\n" encoding.separator="" lr=1e-3 steps=12 batch_size=4 checkpoint_steps=5 validation_share=0.2'
)
"""The settings of `mshep train-rm` for a training of a few seconds."""


def solution(steps=STEPS, **fields):
    return Solution(**{"id": "1", "problem": PROBLEM, "answer": "3", "steps": steps} | fields)
