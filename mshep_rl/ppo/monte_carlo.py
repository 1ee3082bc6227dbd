"""Scores each step by its advantage under the current policy, from completions by PPO's own engine, as in VinePPO."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

Engine = Any
"""OpenRLHF's `RolloutRayActor`, as an agent is handed it."""
SamplingParams = Any
"""vLLM's `SamplingParams`, or our stand-in for them."""


@dataclass
class Response:
    """A response whose steps are to be scored, and a tally of what that has cost."""

    prompt: list[int]
    ids: list[int]
    step_ends: Sequence[int]
    outcome: float
    grade: Callable[[list[int], bool], float]
    """Returns the outcome of another response to the same prompt, from its ids and whether it was cut off."""
    completions: int = 0
    """The number of completions that have been generated for this response."""
    tokens: int = 0
    """The number of tokens in those completions."""


class MonteCarloScorer:
    """Estimates the value of each prefix as the mean outcome of its completions."""

    def __init__(self) -> None:
        # A group's responses share the value of a common prefix. It is forgotten before the weights can change.
        self._running: dict[tuple[int, ...], asyncio.Task[float]] = {}

    async def score(
        self, response: Response, engine: Engine, sampling: SamplingParams, count: int, limit: int
    ) -> list[float]:
        """Returns each step's advantage, from `count` completions of each prefix that end by `limit` tokens in all."""

        async def complete(prefix: list[int]) -> float:
            settings = copy.copy(sampling)
            settings.max_tokens = limit - len(prefix)
            settings.logprobs = None
            replies = await asyncio.gather(*(engine.generate(response.prompt + prefix, settings) for _ in range(count)))
            outputs = [reply.outputs[0] for reply in replies]
            response.completions += count
            response.tokens += sum(len(output.token_ids) for output in outputs)
            outcomes = (response.grade([*prefix, *out.token_ids], out.finish_reason == "length") for out in outputs)
            return await asyncio.to_thread(fmean, outcomes)  # The grading runs in that thread too.

        async def value(prefix: list[int]) -> float:
            if len(prefix) == len(response.ids):  # This step ends in the last token too.
                return response.outcome
            key = (*response.prompt, *prefix)
            if key not in self._running:
                self._running[key] = asyncio.create_task(complete(prefix))
                self._running[key].add_done_callback(lambda _: self._running.pop(key))
            return await self._running[key]

        step_starts = [0, *(end + 1 for end in response.step_ends)][:-1]
        values = await asyncio.gather(*(value(response.ids[:start]) for start in step_starts))
        return advantages(values, response.outcome)


def advantages(values: Sequence[float], outcome: float) -> list[float]:
    """Returns A_k = V_k − V_{k−1}. `values` are those of the bare problem and each prefix, and the outcome is last."""
    return [after - before for before, after in pairwise([*values, outcome])]
