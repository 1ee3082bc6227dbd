"""Step rewards on tokens, for a trainer other than OpenRLHF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mshep_rl.errors import ConfigError, DataError
from mshep_rl.shaping import Facts, Shaping, advantages, load_shaping, pay
from mshep_rl.steps import locate_steps


def token_rewards(
    tokenizer: Any,
    responses: Any,
    step_scores: Sequence[Sequence[float]],
    shaping: str | Path | Mapping[str, Any] | Shaping = "default",
    step_rule: str = "line",
    *,
    mask: Any = None,
    correct: Sequence[bool] | None = None,
    answered: Sequence[bool] | None = None,
    orm_scores: Sequence[float] | None = None,
    group_size: int = 1,
) -> advantages.Array:
    """Returns a (B, T) array with each step's reward on its last token, and the terminal reward on the response's.

    `responses` holds the sampled token ids without their prompts: lists, or a padded array with its `mask`.
    `step_scores` has a score for each step that `locate_steps` finds. `correct`, `answered` and `orm_scores` are needed
    where the shaping uses them, as the default does `correct`. `group_size` is the number of consecutive responses to
    each prompt. There is no KL term.
    """
    settings = load_shaping(shaping)
    rows = [np.asarray(row.tolist() if hasattr(row, "tolist") else row, np.int64) for row in responses]
    if mask is None and hasattr(responses, "shape"):
        raise ConfigError("an array of responses needs its mask, or the last reward would fall on the padding")
    places = [np.arange(len(row)) for row in rows] if mask is None else [np.flatnonzero(own) for own in _listed(mask)]
    facts = {
        "mask": places,
        "step_scores": step_scores,
        "correct": correct,
        "answered": answered,
        "orm_scores": orm_scores,
    }
    for name, values in facts.items():
        if values is not None and len(values) != len(rows):
            raise DataError(f"{name} has {len(values)} rows for {len(rows)} responses")
    for name, is_needed in (("correct", settings.needs_outcome), ("answered", settings.terminal.no_answer)):
        if is_needed and facts[name] is None:
            raise ConfigError(f"this shaping needs `{name}`: give True or False for each response")
    if group_size < 1 or len(rows) % group_size:
        raise ConfigError(f"group_size={group_size} does not divide the {len(rows)} responses")

    located = [locate_steps(tokenizer, row[own].tolist(), step_rule) for row, own in zip(rows, places, strict=True)]
    all_facts = [
        Facts(
            response.steps,
            correct=correct is not None and bool(correct[k]),
            answered=answered is None or bool(answered[k]),
            step_scores=[float(score) for score in step_scores[k]],
            orm_score=None if orm_scores is None else float(orm_scores[k]),
            step_ends=response.ends,
        )
        for k, response in enumerate(located)
    ]
    rewards = np.zeros((len(rows), max(map(len, rows), default=0)), np.float32)
    for start in range(0, len(rows), group_size):
        for k, payment in enumerate(pay(settings, all_facts[start : start + group_size]), start):
            if not len(places[k]):
                raise DataError(f"response {k} has no token to put a reward on")
            np.add.at(rewards[k], places[k][located[k].ends], payment.steps)
            rewards[k, places[k][-1]] += payment.terminal
    return rewards


def _listed(array: Any) -> Any:
    return array.tolist() if hasattr(array, "tolist") else array
