"""Estimates of the memory and the disk that work on a model takes. docs/recipes.md gives the method and its limits."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mshep_rl.models.loading import ModelConfig, context_length, empty_model
from mshep_rl.models.memory import GPU_BATCH_TOKENS, host_memory, key_shape
from mshep_rl.runtime.files import free_bytes

logger = logging.getLogger(__name__)

GIB = 2**30
PROCESS = 0.5 * GIB
"""The host memory that a process takes once it has imported torch and transformers."""
CUDA_CONTEXT = 1.0 * GIB
"""The GPU memory that a process takes before it holds any tensor."""
MAX_CPU_PROCESSES = 4
"""A run with more processes is taken to be meant for GPUs, and a dry run treats it so on any machine."""
BYTES_PER_TOKEN = 4
"""The size of a token's text in a record."""

_STATE_BYTES = 16
"""The bytes that training keeps for each parameter: its weight, its gradient and Adam's state."""
_UNSHARDED_STATE_BYTES = {0: 16, 1: 4, 2: 2, 3: 0}
"""The part of `_STATE_BYTES` that every rank keeps, under each ZeRO stage."""
_GPU_STATE_BYTES = 4
"""What a GPU adds to that, since it trains in 16 bits and hands Adam weights and gradients in 32."""
_LOGIT_BYTES = 16
"""The bytes of a logit at the peak of the backward pass, which has it and its gradients in 32 bits."""


@dataclass(frozen=True)
class Footprint:
    """The memory and the disk that a piece of work takes, in bytes."""

    gpu: float = 0
    """The memory on the fullest GPU."""
    host: float = 0
    disk: float = 0
    """What stays on the disk once the work is done."""
    checkpoints: float = 0
    """What is on the disk only while it runs."""

    def in_gib(self) -> dict[str, float]:
        amounts = {"gpu_memory": self.gpu, "host_memory": self.host, "disk": self.disk + self.checkpoints}
        return {f"{name}_gib": round(amount / GIB, 2) for name, amount in amounts.items()}

    def __str__(self) -> str:
        gpu, host, disk = (f"{amount:,.1f} GiB" for amount in self.in_gib().values())
        on_the_host = f"{host} of host memory, {disk} of disk"
        return f"{gpu} on each GPU, {on_the_host}" if self.gpu else on_the_host


@dataclass(frozen=True)
class ModelSize:
    """The dimensions of a model on which its footprint depends."""

    parameters: int
    layers: int
    width: int
    mlp_width: int
    vocabulary: int
    cached_values: int
    """The number of values that a token adds to the cache of keys and values."""
    context: int

    @classmethod
    def of(cls, model_config: ModelConfig) -> "ModelSize":
        text = model_config.get_text_config()
        model = empty_model(model_config)
        layers = text.per_layer_config
        mlp_widths = [getattr(layer, "intermediate_size", None) or 4 * text.hidden_size for layer in layers]
        return cls(
            parameters=model.num_parameters() if model else 0,
            layers=text.num_hidden_layers,
            width=text.hidden_size,
            mlp_width=int(np.max(mlp_widths)),  # Some configs give a list, with a width for each layer.
            vocabulary=text.vocab_size,
            cached_values=2 * sum(math.prod(key_shape(layer)) for layer in layers),
            context=context_length(model_config),
        )

    @property
    def layer_bytes(self) -> int:
        """The bytes that a layer with a gated MLP keeps for each token, in 16 bits."""
        return 32 * self.width + 8 * self.mlp_width

    def training_state(self, zero_stage: int, ranks: int, gpu: bool) -> float:
        """Returns the bytes of one rank's weights, gradients and Adam's state."""
        unsharded = _UNSHARDED_STATE_BYTES[zero_stage]
        rest = _STATE_BYTES - unsharded + (_GPU_STATE_BYTES if gpu else 0)
        return self.parameters * (unsharded + rest / (ranks if zero_stage else 1))

    def activations(self, tokens: float, checkpointing: bool, logits: bool) -> float:
        """Returns the bytes that one pass over this many tokens keeps for its gradient, in 16 bits."""
        # Gradient checkpointing keeps each layer's input, and works out one layer at a time again.
        kept = 2 * self.layers * self.width + self.layer_bytes if checkpointing else self.layers * self.layer_bytes
        return tokens * (kept + (_LOGIT_BYTES * self.vocabulary if logits else 0))

    def inference(self, tokens: float, copies: int, gpu: bool) -> Footprint:
        """Returns the footprint of `copies` processes that each hold the model, and a cache for this many tokens."""
        values = self.parameters + tokens * self.cached_values
        if gpu:
            return Footprint(gpu=2 * values + CUDA_CONTEXT, host=copies * (2 * self.parameters + PROCESS))
        return Footprint(host=copies * (4 * values + PROCESS))

    @property
    def scoring_bytes(self) -> float:
        """The GPU memory of its weights and one batch, when it is a reward model."""
        return 2 * self.parameters + GPU_BATCH_TOKENS * self.layer_bytes


def warn_of_shortages(footprints: dict[str, Footprint], folder: Path) -> None:
    """Warns of each piece of work that would not fit this machine. They run in order, and leave results in `folder`."""
    gpu = gpu_memory_here()
    host = host_memory()
    disk = free_bytes(folder)
    for name, footprint in footprints.items():
        resources = [("memory on each GPU", footprint.gpu, gpu)] if gpu else []
        resources += [("host memory", footprint.host, host), ("disk", footprint.disk + footprint.checkpoints, disk)]
        for resource, needed, present in resources:
            if needed > present:
                logger.warning(
                    f"{name} needs about {needed / GIB:,.1f} GiB of {resource}, "
                    f"and this machine would have {present / GIB:,.1f} GiB."
                )
        disk = max(0, disk - int(footprint.disk))


def gpu_memory_here() -> int:
    """Returns the memory of the smallest GPU, or 0 if there is none."""
    import torch

    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return min((torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus), default=0)
