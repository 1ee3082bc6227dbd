"""The libraries that results depend on: their installed versions, and how to install the optional ones."""

import shlex
from importlib import metadata
from itertools import islice

LIBRARIES = ("mshep-rl", "torch", "transformers", "math-verify", "ray", "deepspeed", "openrlhf", "vllm", "flash-attn")


def versions() -> dict[str, str]:
    """Of those that are installed."""
    return {name: found.version for name in LIBRARIES for found in islice(metadata.distributions(name=name), 1)}


def install_line(extra: str) -> str:
    """It names the extra's packages, so it works wherever mshep-rl came from, and can fetch nothing of that name."""
    required = (line.partition(";") for line in metadata.requires("mshep-rl") or ())
    return shlex.join(["pip", "install", *(name.strip() for name, _, marker in required if f'"{extra}"' in marker)])
