"""Calls a user's OpenRLHF `reward_func` as OpenRLHF does, except that an error stops the run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import time_limit


@dataclass(frozen=True)
class Outcome:
    """What a `reward_func` gave one response."""

    reward: float
    score: float
    """What dynamic filtering goes by."""
    extra_logs: dict[str, object]

    @property
    def correct(self) -> bool:
        return self.score > 0.5


def name_in(file: str) -> str:
    """Returns the name of the `reward_func` in a Python file, and refuses one that cannot be called."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ConfigError(f"--reward.remote_url {file}: no such file")
    name = f"{path}:reward_func"
    user_code.check_call(name, "queries", "prompts", "labels")
    return name


def call(name: str, query: str, prompt: str, label: object) -> Outcome:
    """Calls the function on one response. `query` is the prompt and the response, with their special tokens."""
    function = user_code.find(name)
    with user_code.blame(name, f"the prompt {prompt[-100:]!r}, with the response {query[-60:]!r}"):
        result = time_limit.call(name, function, [query], [prompt], [label])
        if not isinstance(result, dict) or result.get("rewards") is None:
            raise ValueError(f"it must return a dict with `rewards`, but returned {result!r:.200}")
        reward = _one_number(result["rewards"])
        score = reward if result.get("scores") is None else _one_number(result["scores"])
        return Outcome(reward=reward, score=score, extra_logs=dict(result.get("extra_logs") or {}))


def _one_number(value: Any) -> float:
    """Returns a number as it is, or the only one in a list, an array or a tensor."""
    numbers = np.ravel(value.tolist() if hasattr(value, "tolist") else value)
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        raise ValueError(f"it must return one finite number for one response, but returned {value!r:.200}")
    return float(numbers[0])
