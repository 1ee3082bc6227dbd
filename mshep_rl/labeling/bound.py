"""What labelling will cost at most, worked out with a tokenizer and no model."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import median
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.labeling.settings import Labeling
from mshep_rl.models import many_ids, prompt_ids
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)


def bound(groups: Iterable[Sequence[Solution]], task: Task, tokenizer: Any, settings: Labeling) -> dict[str, Any]:
    """Returns, for each strategy, the cost if every prefix that it could try took all N completions."""
    totals = {strategy: Counter[str]() for strategy in ("paper", "exact", "fast")}
    for group in groups:
        prompt, lengths = (
            len(prompt_ids(tokenizer, task.render(group[0].problem, tokenizer))),
            _lengths(group, tokenizer),
        )
        right = [task.check(row, row.text, row.cut_off).correct for row in group]
        for strategy, total in totals.items():
            shared = settings.shares_under(strategy)
            prefixes, known_good = dict[tuple[Any, ...], tuple[int, int]](), set()
            for number, (row, ends) in enumerate(zip(group, lengths, strict=True)):
                is_witness = strategy == "fast" and right[number]
                may_be_checked = is_witness and settings.check_share > 0
                root = row.answer if shared and not may_be_checked else number
                keys = [(root, *row.steps[:count]) for count in range(1, len(row.steps))]
                prefixes |= {key: (end, ends[-1] - end) for key, end in zip(keys, ends, strict=False)}
                if is_witness and not may_be_checked:
                    known_good.update(keys)
            for key, (length, left) in prefixes.items():
                if key not in known_good:
                    total["completions"] += settings.n
                    total["prompt_tokens"] += settings.n * (prompt + length)
                    total["generated_tokens"] += settings.n * settings.max_new_tokens
                    total["likely_generated_tokens"] += settings.n * min(left + 1, settings.max_new_tokens)
    names = ("completions", "prompt_tokens", "generated_tokens", "likely_generated_tokens")
    return {strategy: {name: total[name] for name in names} for strategy, total in totals.items()}


def check_room(solutions: Sequence[Solution], tokenizer: Any, settings: Labeling, refuse: bool) -> None:
    """A completion needs about as many tokens as its solution had left. One that is cut off counts as a miss.

    With `refuse`, a default limit that is too short is an error. A limit that the user has chosen is only warned of.
    """
    left = [ends[-1] - end for ends in _lengths(solutions, tokenizer) for end in ends[:-1]]
    short = sum(count >= settings.max_new_tokens for count in left)
    if not short:
        return
    message = (
        f"After {short / len(left):.0%} of the prefixes, the solution goes on for more than "
        f"max_new_tokens={settings.max_new_tokens} (the median is {median(left):.0f} tokens, and the most "
        f"{max(left)}). Their completions will be cut off, and good steps labelled bad: raise it."
    )
    if refuse and "max_new_tokens" not in settings.model_fields_set and short > len(left) / 10:
        raise ConfigError(message)
    if short > len(left) / 2:
        logger.warning("%s", message)


def _lengths(solutions: Sequence[Solution], tokenizer: Any) -> list[list[int]]:
    """Returns, for each solution, its tokens up to the end of each step."""
    ids = many_ids(tokenizer, (step for row in solutions for step in row.steps))
    return [list(accumulate(len(ids[step]) for step in row.steps)) for row in solutions]
