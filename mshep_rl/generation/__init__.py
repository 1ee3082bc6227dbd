"""One interface to whatever writes solutions."""

from mshep_rl.generation.engine import Engine, load_generator
from mshep_rl.generation.interface import Completion, Generator, Request, Sampling, seed_for
from mshep_rl.generation.sampling import deduplicate, sample_solutions

__all__ = [
    "Completion",
    "Engine",
    "Generator",
    "Request",
    "Sampling",
    "deduplicate",
    "load_generator",
    "sample_solutions",
    "seed_for",
]
