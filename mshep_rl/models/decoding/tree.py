"""A decoder that does no work twice, within a call or from one call to the next. It draws what `decode_all` draws.

Rows that are at the same prefix share one forward pass. A row whose random number picks a token that was drawn at its
prefix before needs none. As rows finish, others take their place, so the batch stays full.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch

from mshep_rl.models.decoding.plain import (
    CountFinished,
    Decoded,
    DecodingSettings,
    HasStopped,
    decode_all,
    tempered_log_probs,
    uniform_draws,
)
from mshep_rl.models.decoding.prefix_cache import Distribution, Draw, Node, PrefixCache, TokenPath
from mshep_rl.models.packing import can_pack
from mshep_rl.models.types import Model

ROLLOUTS_A_ROW = 8
"""At most this many rollouts run for each row of the batch. Those that share a row now will soon part."""


def uses_tree(model: Model, cache_gib: float) -> bool:
    """Says whether `decoder_for` gives this model the tree decoder."""
    return cache_gib > 0 and can_pack(model)


def decoder_for(model: Model, stops: Collection[int], cache_gib: float) -> Callable[..., list[Decoded]]:
    """Returns `TreeDecoder.decode` where the model allows, and else `decode_all` with the same arguments."""
    if uses_tree(model, cache_gib):
        return TreeDecoder(model, stops, int(cache_gib * 2**30)).decode
    return partial(decode_all, model, stops=stops)


class TreeDecoder:
    """The decoder for a model that `can_pack`. Make a new one whenever the model's weights change."""

    def __init__(self, model: Model, stops: Collection[int], cache_bytes: int) -> None:
        self.cache = PrefixCache(model, cache_bytes)
        self._stops = stops

    def decode(
        self,
        prompts: Sequence[Sequence[int]],
        seeds: Sequence[int],
        sampling: DecodingSettings,
        *,
        min_new_tokens: int = 0,
        has_stopped: HasStopped | None = None,
        advance: CountFinished | None = None,
    ) -> list[Decoded]:
        """Continues each prompt by its own seed."""
        call = _Call(self.cache, self._stops, sampling, min_new_tokens, has_stopped, advance)
        results = [Decoded() for _ in prompts]

        def rollouts() -> Iterator[_Rollout]:
            # Sorting puts the prompts that share a prefix next to each other.
            for row in sorted(range(len(prompts)), key=lambda row: list(prompts[row])):
                path: TokenPath = []
                self.cache.extend(path, prompts[row])
                yield _Rollout(path, uniform_draws(seeds[row], sampling), results[row])

        call.run(rollouts())
        return results


@dataclass(eq=False)
class _Rollout:
    """A row that is being decoded."""

    path: TokenPath
    uniforms: np.ndarray
    """A random number for each token that it may draw."""
    result: Decoded
    finished: bool = False

    @property
    def uniform(self) -> float:
        """The random number for its next token."""
        return float(self.uniforms[len(self.result.ids)])


@dataclass
class _Call:
    """The state of one call of `TreeDecoder.decode`."""

    cache: PrefixCache
    stops: Collection[int]
    sampling: DecodingSettings
    min_new_tokens: int
    has_stopped: HasStopped | None
    advance: CountFinished | None
    unreported: int = 0
    """Rollouts that have finished since `advance` was last called."""

    def run(self, waiting: Iterator[_Rollout]) -> None:
        running: list[_Rollout] = []
        try:
            while batch := self._next_batch(running, waiting):
                self._draw(batch)
        finally:
            for rollout in running:
                self.cache.touch(rollout.path)
            self.cache.trim([])

    def _next_batch(self, running: list[_Rollout], waiting: Iterator[_Rollout]) -> list[list[_Rollout]]:
        """Moves the rollouts on by what is known, and returns those that need the model, grouped by their prefix."""
        batch: dict[tuple[Node, bool], list[_Rollout]] = defaultdict(list)
        unfinished: list[_Rollout] = []
        size = self.sampling.batch_size
        for seen, rollout in enumerate(chain(running, waiting), 1):
            self._follow_known_draws(rollout)
            if rollout.finished:
                self.unreported += 1
            else:
                unfinished.append(rollout)
                batch[rollout.path[-1], self._may_not_end(rollout)].append(rollout)
            is_full = len(batch) >= size or len(unfinished) >= ROLLOUTS_A_ROW * size
            if is_full and seen >= len(running):
                break
        running[:] = unfinished
        self.cache.trim([rollout.path for rollout in running])
        # The first few to finish would seem to have taken the whole batch's time, and make the time left far too long.
        if self.advance and self.unreported >= (size if running else 1):
            self.advance(self.unreported)
            self.unreported = 0
        return list(batch.values())[:size]

    def _follow_known_draws(self, rollout: _Rollout) -> None:
        """Moves a rollout on for as long as its random numbers pick tokens that were drawn at its prefix before."""
        while not rollout.finished:
            distribution, uniform = self._distribution(rollout), rollout.uniform
            for draw in rollout.path[-1].draws:
                if draw.low <= uniform < draw.high and draw.distribution == distribution:
                    self._take(rollout, draw)
                    break
            else:
                return

    def _draw(self, batch: list[list[_Rollout]]) -> None:
        """Draws each rollout's next token, with one row of a forward pass for each group."""
        with torch.inference_mode():
            logits = self.cache.next_logits([group[0].path for group in batch])
            for row, group in enumerate(batch):
                if self._may_not_end(group[0]):
                    logits[row, list(self.stops)] = -torch.inf
            log_probs = tempered_log_probs(logits, self.sampling)
        for group, row in zip(batch, log_probs, strict=True):
            node, distribution = group[0].path[-1], self._distribution(group[0])
            draws = self._draws(row, [rollout.uniform for rollout in group], distribution)
            node.draws += {draw.token: draw for draw in draws}.values()
            for rollout, draw in zip(group, draws, strict=True):
                self._take(rollout, draw)

    def _draws(self, log_probs: torch.Tensor, uniforms: list[float], distribution: Distribution) -> list[Draw]:
        """Inverts the cumulative distribution of `log_probs` (V,) at each of the uniform numbers."""
        if self.sampling.temperature == 0:
            best = int(log_probs.numpy().argmax())
            return [Draw(distribution, low=0.0, high=1.0, token=best, log_prob=float(log_probs[best]))] * len(uniforms)
        cumulative = log_probs.exp().cumsum(0, dtype=torch.float64).numpy()
        total = cumulative[-1]
        draws = []
        for token in cumulative.searchsorted(np.array(uniforms) * total, side="right").tolist():
            low = float(cumulative[token - 1] / total) if token else 0.0
            high = float(cumulative[token] / total)
            draws.append(Draw(distribution, low=low, high=high, token=token, log_prob=float(log_probs[token])))
        return draws

    def _take(self, rollout: _Rollout, draw: Draw) -> None:
        result = rollout.result
        result.append(draw.token, draw.log_prob, self.stops, self.has_stopped)
        rollout.finished = not result.cut_off or len(result.ids) == self.sampling.max_new_tokens
        if rollout.finished:
            self.cache.touch(rollout.path)
        else:
            self.cache.extend(rollout.path, [draw.token])

    def _may_not_end(self, rollout: _Rollout) -> bool:
        return len(rollout.result.ids) < self.min_new_tokens

    def _distribution(self, rollout: _Rollout) -> Distribution:
        return self.sampling.temperature, self.sampling.top_p, self._may_not_end(rollout)
