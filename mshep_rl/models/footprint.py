"""Estimates the memory and the disk that work on a model takes. docs/recipes.md gives the method and its limits."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from mshep_rl.models import context_length, empty_model
from mshep_rl.runtime.files import free_bytes

logger = logging.getLogger(__name__)

GIB = 2**30
PROCESS = 0.5 * GIB
"""What a process takes once it has imported torch and transformers."""
CUDA_CONTEXT = 1.0 * GIB
MOST_ON_A_CPU = 4
"""A run with more processes is taken to be meant for GPUs, and a dry run treats it so on any machine."""
BYTES_A_TOKEN = 4
"""Of text in a record."""


@dataclass(frozen=True)
class Footprint:
    """All amounts are in bytes."""

    gpu: float = 0
    """On the fullest GPU."""
    host: float = 0
    disk: float = 0
    """What stays once the work is done."""
    checkpoints: float = 0
    """What is on the disk only while it runs."""

    def in_gib(self) -> dict[str, float]:
        amounts = {"gpu_memory": self.gpu, "host_memory": self.host, "disk": self.disk + self.checkpoints}
        return {f"{name}_gib": round(amount / GIB, 2) for name, amount in amounts.items()}

    def __str__(self) -> str:
        gpu, host, disk = (f"{amount:,.1f} GiB" for amount in self.in_gib().values())
        return (f"{gpu} on each GPU, " if self.gpu else "") + f"{host} of host memory, {disk} of disk"


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    layers: int
    width: int
    vocabulary: int
    cached_values: int
    """The keys and values that a token adds to the cache."""
    context: int

    @classmethod
    def of(cls, model_config: Any) -> "ModelSize":
        text, model = model_config.get_text_config(), empty_model(model_config)
        heads = getattr(text, "num_attention_heads", 1)
        head_size = getattr(text, "head_dim", None) or text.hidden_size // heads
        cached = 2 * text.num_hidden_layers * (getattr(text, "num_key_value_heads", None) or heads) * head_size
        parameters = model.num_parameters() if model else 0
        shape = text.num_hidden_layers, text.hidden_size, text.vocab_size
        return cls(parameters, *shape, cached, context_length(model_config))

    def training_state(self, zero_stage: int, ranks: int) -> float:
        """Returns one rank's weights, gradients and Adam's state, which come to 16 bytes a parameter in all."""
        unsharded = {0: 16, 1: 4, 2: 2, 3: 0}[zero_stage]
        return self.parameters * (unsharded + (16 - unsharded) / ranks)

    def activations(self, tokens: float, checkpointing: bool, logits: bool) -> float:
        """Returns what one pass keeps for its gradient, in 16 bits. 34 bytes is from Korthikanti et al., 2022."""
        a_unit = 2 * self.layers + 34 if checkpointing else 34 * self.layers
        return tokens * (a_unit * self.width + (10 * self.vocabulary if logits else 0))

    def inference(self, tokens: float, copies: int, gpu: bool) -> Footprint:
        """Returns the footprint of `copies` processes that each hold the model, and a cache for so many tokens."""
        values = self.parameters + tokens * self.cached_values
        if gpu:
            return Footprint(gpu=2 * values + CUDA_CONTEXT, host=copies * (2 * self.parameters + PROCESS))
        return Footprint(host=copies * (4 * values + PROCESS))


def warn_of_shortages(footprints: dict[str, Footprint], folder: Path) -> None:
    """The pieces of work run in this order, and each leaves its results in `folder`."""
    gpu, host, disk = _gpu_memory(), _host_memory(), free_bytes(folder)
    for name, footprint in footprints.items():
        amounts = {
            "memory on each GPU": (footprint.gpu if gpu else 0, gpu),
            "host memory": (footprint.host, host),
            "disk": (footprint.disk + footprint.checkpoints, disk),
        }
        for what, (needed, present) in amounts.items():
            if needed > present:
                logger.warning(
                    f"{name} needs about {needed / GIB:,.1f} GiB of {what}, "
                    f"and this machine would have {present / GIB:,.1f} GiB."
                )
        disk = max(0, disk - int(footprint.disk))


def _gpu_memory() -> int:
    import torch

    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return min((torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus), default=0)


def _host_memory() -> int:
    """A container's limit may be far below the machine's."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.is_file() else ""
    total = psutil.virtual_memory().total
    return min(total, int(allowed)) if allowed.isdecimal() else total
