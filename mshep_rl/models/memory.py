"""How much memory is free, whether it has run out, and how many rows a decoder may hold in it."""

import math
from dataclasses import dataclass
from pathlib import Path

import psutil

from mshep_rl.models.loading import Model, ModelConfig

GPU_SHARE = 0.8
"""The share of a GPU's free memory that a batch may fill. The rest is for reading prompts, and for fragmentation."""
HOST_SHARE = 0.5
"""The same for the host, where other workers want the same memory, and running out kills the process."""
MOST_TOKENS_READ = 8192
"""The most prompt tokens in one forward pass."""
GPU_BATCH_TOKENS = 16_384
"""The tokens that a reward model reads at once on a GPU, by default."""

_BYTES_A_LOGIT = 48
"""What drawing a token takes for each entry of the vocabulary: the logits, their sorted copies and their sums."""
_ACTIVATIONS = 24
"""The values that a layer holds at once, for each token and hidden unit."""
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


@dataclass
class Room:
    """An estimate of what a decoder's batch may hold. It always allows one row."""

    size: int
    """The bytes for the rows' keys, values and logits."""
    token_bytes: int
    logits_bytes: int
    most_rows: int
    tokens_read: int
    """The most prompt tokens in one forward pass."""

    @classmethod
    def free_for(cls, model: Model, most_rows: int) -> "Room":
        """Returns the room that the model's device has now."""
        config = model.config.get_text_config()
        size = usable_bytes(model)
        token_bytes = 2 * sum(math.prod(key_shape(layer)) for layer in config.per_layer_config) * model.dtype.itemsize
        reading_bytes = token_bytes + _ACTIVATIONS * config.hidden_size * model.dtype.itemsize
        return cls(
            size=size,
            token_bytes=token_bytes,
            logits_bytes=_BYTES_A_LOGIT * config.vocab_size,
            most_rows=most_rows,
            tokens_read=min(MOST_TOKENS_READ, size // 8 // reading_bytes),
        )

    def rows(self, tokens: int) -> int:
        """Returns how many rows of this many tokens fit."""
        return max(1, min(self.most_rows, self.size // (tokens * self.token_bytes + self.logits_bytes)))

    def halve(self) -> None:
        """Halves every limit, since any of them may have been the one that was too high."""
        self.size //= 2
        self.most_rows //= 2
        self.tokens_read //= 2


def key_shape(config: ModelConfig) -> tuple[int, int]:
    """Returns the number and the size of the heads in which a layer with this config keeps a token's keys."""
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return getattr(config, "num_key_value_heads", None) or heads, head_size


def usable_bytes(model: Model) -> int:
    """Returns the part of the free memory on the model's device that a batch may fill."""
    import torch

    device = model.device
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        kept_by_torch = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(GPU_SHARE * (free + kept_by_torch))
    under_the_limit = max(0, host_memory() - psutil.Process().memory_info().rss)
    return int(HOST_SHARE * min(psutil.virtual_memory().available, under_the_limit))


def host_memory() -> int:
    """Returns the machine's memory, or the container's limit if that is lower."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.is_file() else ""
    total = psutil.virtual_memory().total
    return min(total, int(allowed)) if allowed.isdecimal() else total


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether memory ran out. torch has an error class for that only in its own allocator, not for the others."""
    import torch

    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)
