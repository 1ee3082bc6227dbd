"""One interface to whatever writes solutions."""

from mshep_rl.generation.interface import Completion, Generator, Request, Sampling, load_generator
from mshep_rl.generation.solutions import deduplicate, sample_solutions

__all__ = ["Completion", "Generator", "Request", "Sampling", "deduplicate", "load_generator", "sample_solutions"]
