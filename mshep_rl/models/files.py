"""Checks of a model's folder, which read the headers of its files and not the weights."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from mshep_rl.errors import ConfigError

Shapes = dict[str, tuple[int, ...]]
"""The shape of each tensor, by its name."""

_LFS_POINTER = b"version https://git-lfs"
_PICKLE = b"\x80"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""The files of weights, in the order in which transformers looks for them. Each may be in shards, with an index."""
_LAYER = re.compile(r"(?P<stack>.*\b(?:layers|h))\.(?P<index>\d+)\.")


def refuse_pointers(folder: Path) -> None:
    """Refuses a clone that was made without Git LFS. Weights that would not be loaded may stay pointers."""
    for path in (*folder.glob("tokenizer.*"), *folder.glob("config.json"), *_weight_files(folder)):
        if path.is_file() and _starts_with(path, _LFS_POINTER):
            raise ConfigError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull` in {folder}")


def saved_shapes(folder: Path) -> Shapes:
    """Returns the shape of each saved tensor. Refuses weights that are missing or cut short."""
    files = _weight_files(folder)
    if not files:
        raise ConfigError(f"{folder}: its weights did not load (there is no {' and no '.join(WEIGHT_FILES)})")
    shapes: Shapes = {}
    for path in files:
        if not path.is_file():
            raise ConfigError(f"{path} is missing, though the model's index lists it: copy or download it again")
        shapes |= shapes_in(path)
    return shapes


def compare_shapes(folder: Path, saved: Shapes, expected: Shapes, spare_layers: int) -> None:
    """Refuses weights that the config does not describe. transformers would drop further layers without a word.

    `spare_layers` is the number of further layers that the weights may have, such as those for multi-token prediction.
    """
    disagree = f"{folder}/config.json disagrees with the weights"
    fix = "Restore the config.json that was saved with them"
    for name in sorted(saved.keys() & expected.keys()):
        if saved[name] != expected[name]:
            raise ConfigError(f"{disagree}: it makes {name} {expected[name]}, and they have {saved[name]}. {fix}")
    have, described = _layer_counts(saved), _layer_counts(expected)
    for stack in sorted(have.keys() & described.keys()):
        if not 0 <= have[stack] - described[stack] <= spare_layers:
            raise ConfigError(f"{disagree}: it has {described[stack]} {stack}, and they have {have[stack]}. {fix}")


def _weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        index = folder / f"{name}.index.json"
        if index.exists():
            try:
                return sorted({folder / shard for shard in json.loads(index.read_bytes())["weight_map"].values()})
            except (ValueError, KeyError, TypeError):
                return [index]  # It is then refused, as a pointer or as a damaged file.
    return []


def shapes_in(path: Path) -> Shapes:
    """Returns the shape of each tensor in one file of weights. Refuses a file that is cut short."""
    from safetensors import SafetensorError, safe_open

    damaged = f"{path} is truncated or damaged, at {path.stat().st_size:,} bytes: copy or download it again"
    if path.suffix == ".safetensors":
        try:
            file: Any = safe_open(path, "numpy")
        except SafetensorError:
            raise ConfigError(damaged) from None
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    if zipfile.is_zipfile(path):
        import torch

        tensors = torch.load(path, map_location="meta", mmap=True, weights_only=True)
        return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if _starts_with(path, _PICKLE):  # The format from before torch 1.6 has no table of contents.
        return {}
    raise ConfigError(damaged)


def _starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _layer_counts(shapes: Shapes) -> dict[str, int]:
    """Returns the number of layers in each stack, such as `model.layers`."""
    counts: dict[str, int] = {}
    for name in shapes:
        layer = _LAYER.match(name)
        if layer:
            counts[layer["stack"]] = max(counts.get(layer["stack"], 0), int(layer["index"]) + 1)
    return counts
