"""Keeps secrets out of the arguments that OpenRLHF prints in `train`, and sends to W&B as the run's config."""

from types import SimpleNamespace
from typing import Any

from mshep_rl.runtime import credentials


def hide_secrets(args: Any, prefix: str = "") -> None:
    """Makes each secret among OpenRLHF's nested arguments unprintable. It works as before, also in Ray's workers."""
    for name, value in vars(args).items():
        key = prefix + name
        if isinstance(value, SimpleNamespace):
            hide_secrets(value, f"{key}.")
        elif isinstance(value, list):
            setattr(args, name, [_unprintable(key, item) for item in value])
        else:
            setattr(args, name, _unprintable(key, value))


def _unprintable(key: str, value: Any) -> Any:
    if not isinstance(value, str) or credentials.hidden(value, key) == value:
        return value
    credentials.remember({key: value})
    return credentials.Unprintable(value)
