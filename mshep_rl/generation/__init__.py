"""Generates text with a language model, through one interface whatever runs the model.

- `interface`: `Generator`, with its requests, completions and sampling settings.
- `engine`: chooses and loads a backend, which is `transformers_generator`, `vllm_generator` or `server_generator`.
- `prompts`: token ids and stop texts, the same way for every backend.
- `sampling`: whole solutions, cut into steps and graded.
- `workers`: shares a piece of work among Ray actors.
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
