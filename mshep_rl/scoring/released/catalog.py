"""Finds the description of a released reward model, which has no card of ours among its own files."""

import logging
import pickletools
import zipfile
from functools import cache
from pathlib import Path

from mshep_rl import config
from mshep_rl.models import saved_file

logger = logging.getLogger(__name__)


def shipped_cards() -> dict[str, Path]:
    """Returns the YAML files in `reward_models/`, by name."""
    return {path.stem: path for path in sorted(config.shipped("reward_models").glob("*.yaml"))}


def find_shipped_card(name: str) -> Path | None:
    """Returns the YAML file that has this name, or that describes the model of this name on the hub."""
    for stem, path in shipped_cards().items():
        if name.lower() in (stem, config.read_yaml(path)["weights"].lower()):
            return path
    return None


def trl_card(model: str | Path) -> config.RawConfig | None:
    """Returns the keys of a card for a PRM from TRL's trainer, which is a token classifier, or None for any other."""
    model_config = saved_file(model, "config.json")
    if not model_config or b"ForTokenClassification" not in model_config.read_bytes():
        return None
    card = config.read_yaml(shipped_cards()["pure-prm-7b"])
    separator = _step_separator(model)
    if separator:
        card["layout"]["tag"] = separator
    else:
        _warn_of_unknown_separator(str(model))
    return card


def _step_separator(model: str | Path) -> str | None:
    """Returns the separator among the settings that TRL's trainer pickles. The pickle is only scanned, never run."""
    file = saved_file(model, "training_args.bin")
    if not file:
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            pickled = next(archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        values = [value for code, value, _ in pickletools.genops(pickled) if not code.name.endswith("PUT")]
        separator = values[values.index("step_separator") + 1]
    except (zipfile.BadZipFile, StopIteration, ValueError):
        return None
    return separator if isinstance(separator, str) else None


@cache
def _warn_of_unknown_separator(model: str) -> None:
    logger.warning(
        "%s does not record its step_separator, so it is read with a line break after each step. For another, "
        "copy reward_models/pure-prm-7b.yaml and set its `weights` and `tag`.",
        model,
    )
