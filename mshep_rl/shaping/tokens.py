"""Puts a shaping config's rewards on tokens, for a trainer other than OpenRLHF."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mshep_rl.errors import ConfigError, DataError
from mshep_rl.shaping.advantages import Array
from mshep_rl.shaping.rewards import Facts, pay
from mshep_rl.shaping.settings import Shaping, load_shaping
from mshep_rl.steps import locate_steps

Rows = Iterable[Any]
"""A list of lists, or a two-dimensional array of NumPy or torch."""


def token_rewards(
    tokenizer: Any,
    responses: Rows,
    step_scores: Sequence[Sequence[float]],
    shaping: str | Path | Mapping[str, object] | Shaping = "default",
    step_rule: str = "line",
    *,
    mask: Rows | None = None,
    correct: Sequence[bool] | None = None,
    answered: Sequence[bool] | None = None,
    orm_scores: Sequence[float] | None = None,
    group_size: int = 1,
) -> Array:
    """Returns a (B, T) array with each step's reward on its last token, and the terminal reward on the response's.

    There is no KL term.

    Args:
        tokenizer: The policy's tokenizer.
        responses: The sampled token ids without their prompts, as lists or as a padded array.
        step_scores: For each response, a score for each step that `locate_steps` finds.
        shaping: A name in `recipes/shaping/`, a YAML file, or the keys themselves.
        step_rule: The rule that cuts a response into steps.
        mask: Which places of a padded array hold a token.
        correct: Whether each answer is right. The default shaping needs it.
        answered: Whether each response states an answer, for a shaping with `terminal.no_answer`.
        orm_scores: Each response's ORM score, for a shaping with `terminal.orm_weight`.
        group_size: The number of consecutive responses to each prompt.

    Example:
        rewards = token_rewards(tokenizer, response_ids, step_scores, correct=[True, False])
    """
    settings = load_shaping(shaping)
    if mask is None and hasattr(responses, "shape"):
        raise ConfigError("an array of responses needs its mask, or the last reward would fall on the padding")
    rows = [_as_array(row).astype(np.int64) for row in responses]
    if mask is None:
        mask = [np.ones(len(row)) for row in rows]
    places = [np.flatnonzero(_as_array(row)) for row in mask]
    _check_lengths(
        len(rows), mask=places, step_scores=step_scores, correct=correct, answered=answered, orm_scores=orm_scores
    )
    if settings.needs_outcome and correct is None:
        raise ConfigError("this shaping needs `correct`: give True or False for each response")
    if settings.terminal.no_answer and answered is None:
        raise ConfigError("this shaping needs `answered`: give True or False for each response")
    if group_size < 1 or len(rows) % group_size:
        raise ConfigError(f"group_size={group_size} does not divide the {len(rows)} responses")

    located = [locate_steps(tokenizer, row[own].tolist(), step_rule) for row, own in zip(rows, places, strict=True)]
    facts = [
        Facts(
            steps=response.steps,
            correct=correct is not None and bool(correct[k]),
            answered=answered is None or bool(answered[k]),
            step_scores=[float(score) for score in step_scores[k]],
            orm_score=None if orm_scores is None else float(orm_scores[k]),
            step_ends=response.ends,
        )
        for k, response in enumerate(located)
    ]
    on_tokens = np.zeros((len(rows), max(map(len, rows), default=0)), np.float32)
    for start in range(0, len(rows), group_size):
        for k, rewards in enumerate(pay(settings, facts[start : start + group_size]), start):
            if not len(places[k]):
                raise DataError(f"response {k} has no token to put a reward on")
            np.add.at(on_tokens[k], places[k][located[k].ends], rewards.steps)
            on_tokens[k, places[k][-1]] += rewards.terminal
    return on_tokens


def _as_array(row: Any) -> NDArray[Any]:
    """Goes through a list, since NumPy cannot read a tensor that is on a GPU."""
    return np.asarray(row.tolist() if hasattr(row, "tolist") else row)


def _check_lengths(responses: int, **arguments: Sized | None) -> None:
    for name, values in arguments.items():
        if values is not None and len(values) != responses:
            raise DataError(f"{name} has {len(values)} rows for {responses} responses")
