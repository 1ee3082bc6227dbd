"""Generates text with a language model, through one interface whatever runs the model.

`engine.py` loads a backend from `local.py` or `server.py`. For a task with an environment, `episodes.py` has it play
turns. `sampling.py` draws whole solutions, and `workers.py` shares such work among Ray actors.
"""

from mshep_rl.generation.engine import Engine, Generators, load_generator
from mshep_rl.generation.interface import Completion, Generator, Request, Sampling, seed_for
from mshep_rl.generation.sampling import deduplicate, sample_solutions

__all__ = [
    "Completion",
    "Engine",
    "Generator",
    "Generators",
    "Request",
    "Sampling",
    "deduplicate",
    "load_generator",
    "sample_solutions",
    "seed_for",
]
