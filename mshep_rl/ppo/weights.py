"""Measures how far PPO has moved a model's weights."""

import math
from pathlib import Path
from typing import Any

from mshep_rl.errors import RunError


def weight_change(before: str, after: Path) -> float | None:
    """Returns ‖after − before‖ / ‖before‖ over all weights, at the precision that `after` was saved in.

    `before` is a folder or a hub name. The result is None if its files hold no weights under the same names.
    """
    from transformers.utils import cached_file

    old, new = _tensors(Path(cached_file(before, "config.json", local_files_only=True)).parent), _tensors(after)
    if new and not old.keys() & new.keys():
        return None
    moved = size = 0.0
    for name in sorted(old.keys() & new.keys()):
        trained = new[name].get_tensor(name)
        start = old[name].get_tensor(name).to(trained.dtype).float()
        moved += (trained.float() - start).square().sum().item()
        size += start.square().sum().item()
    if not (size and math.isfinite(moved)):
        raise RunError(f"PPO saved no usable weights in {after}: they are missing, NaN or infinite")
    return math.sqrt(moved / size)


def _tensors(folder: Path) -> dict[str, Any]:
    """Returns, for each tensor's name, the open file that holds it."""
    from safetensors import safe_open

    shards = [safe_open(path, "pt") for path in folder.glob("*.safetensors")]
    return {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118
