"""Scores each step by its advantage under the current policy, from completions by PPO's own engine, as in VinePPO."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any


@dataclass
class Response:
    prompt: list[int]
    ids: list[int]
    step_ends: Sequence[int]
    outcome: float
    grade: Callable[[list[int], bool], float]
    """Gives the outcome of another response to the same prompt, from its ids and whether it was cut off."""
    completions: int = 0
    tokens: int = 0
    """What has been generated for this response."""


def advantages(values: Sequence[float], outcome: float) -> list[float]:
    """A_k = V_k − V_{k−1}. `values` are those of the bare problem and of each prefix, and the outcome follows them."""
    return [after - before for before, after in pairwise([*values, outcome])]


class MonteCarloScorer:
    def __init__(self) -> None:
        self._running: dict[tuple[int, ...], asyncio.Task[float]] = {}
        """A group's responses share the value of a common prefix. It is forgotten before the weights can change."""

    async def score(self, response: Response, engine: Any, sampling: Any, count: int, limit: int) -> list[float]:
        """`count` completions give each value. With its prefix, a completion may have `limit` tokens."""

        async def complete(prefix: list[int]) -> float:
            settings = copy.copy(sampling)
            settings.max_tokens, settings.logprobs = limit - len(prefix), None
            replies = await asyncio.gather(*(engine.generate(response.prompt + prefix, settings) for _ in range(count)))
            drawn = [
                (list(reply.outputs[0].token_ids), reply.outputs[0].finish_reason == "length") for reply in replies
            ]
            response.completions += count
            response.tokens += sum(len(ids) for ids, _ in drawn)
            return await asyncio.to_thread(lambda: fmean(response.grade(prefix + ids, cut) for ids, cut in drawn))

        async def value(prefix: list[int]) -> float:
            if len(prefix) == len(response.ids):  # This step ends in the last token too.
                return response.outcome
            if (key := (*response.prompt, *prefix)) not in self._running:
                self._running[key] = asyncio.create_task(complete(prefix))
                self._running[key].add_done_callback(lambda _: self._running.pop(key))
            return await self._running[key]

        lengths = [0, *(end + 1 for end in response.step_ends)][:-1]
        return advantages(await asyncio.gather(*(value(response.ids[:n]) for n in lengths)), response.outcome)
