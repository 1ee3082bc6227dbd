"""The decoder that does no work twice, for a model on a CPU that can be packed. It draws what `decode_all` draws.

Rows that are at the same prefix share one forward pass. A row whose random number picks a token that was drawn at its
prefix before, even in an earlier call, needs none. As rows finish, others take their place, so the batch stays full.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from mshep_rl.models.loading import Model
from mshep_rl.models.packing import Row, can_pack, packed_inputs
from mshep_rl.models.plain_decoder import (
    CountFinished,
    Decoded,
    DecodingSettings,
    HasStopped,
    decode_all,
    tempered_log_probs,
    uniform_draws,
)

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


Distribution = tuple[float, float, bool]
"""What a draw depends on beside its prefix: the temperature, top-p, and whether the stop tokens are held back."""


class Draw(NamedTuple):
    """A token that was drawn after some prefix. Any uniform number from `low` up to `high` draws it again."""

    distribution: Distribution
    low: float
    high: float
    token: int
    log_prob: float


@dataclass(eq=False, slots=True)
class Node:
    """A node of the tree, which stands for the prefix that ends in `token`."""

    parent: "Node | None"
    token: int
    slot: int
    """Its place in the buffers of keys and values."""
    computed: bool = False
    """Whether its slot holds its keys and values yet."""
    children: "dict[int, Node]" = field(default_factory=dict)
    draws: list[Draw] = field(default_factory=list)


TokenPath = list[Node]
"""A node for each token of a text."""


class PrefixCache:
    """A tree of prefixes with at most `max_bytes` of keys and values, or those of the paths in use if they are more."""

    def __init__(self, model: Model, max_bytes: int) -> None:
        self._model = model
        config = model.config
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._token_shape = config.num_key_value_heads, head_size
        token_bytes = 2 * config.num_hidden_layers * config.num_key_value_heads * head_size * model.dtype.itemsize
        self.max_tokens = max_bytes // token_bytes
        self._root = Node(parent=None, token=-1, slot=-1)
        self._nodes: OrderedDict[Node, None] = OrderedDict()
        """All nodes, the least recently used first. `touch` puts a node after all of its descendants."""
        self._free_slots: list[int] = []
        self._layers = [self._buffer(0) for _ in range(config.num_hidden_layers)]
        self.computed_tokens = 0

    def __len__(self) -> int:
        return len(self._nodes)

    def extend(self, path: TokenPath, tokens: Iterable[int]) -> None:
        """Appends the nodes of `tokens` to `path`, making those that are missing."""
        node = path[-1] if path else self._root
        for token in tokens:
            if token not in node.children:
                slot = self._free_slots.pop() if self._free_slots else len(self._nodes)
                node.children[token] = Node(node, token, slot)
                self._nodes[node.children[token]] = None
            node = node.children[token]
            path.append(node)

    def touch(self, path: TokenPath) -> None:
        """Marks a path as just used. Each path must be touched when its use ends."""
        for node in reversed(path):
            self._nodes.move_to_end(node)

    def trim(self, in_use: Sequence[TokenPath]) -> None:
        """Drops the least recently used prefixes once the bound is passed, until a tenth of the room is free."""
        if len(self) <= self.max_tokens:
            return
        for path in in_use:
            self.touch(path)
        keep = max(self.max_tokens * 9 // 10, len({node for path in in_use for node in path}))
        while len(self) > keep:
            node, _ = self._nodes.popitem(last=False)
            assert node.parent and not node.children
            del node.parent.children[node.token]
            self._free_slots.append(node.slot)

    @torch.inference_mode()
    def next_logits(self, paths: Sequence[TokenPath]) -> torch.Tensor:
        """Returns the logits (paths, V) after each path. It computes a path's last token, and those not yet known."""
        rows = []
        new_nodes: dict[Node, int] = {}  # Each has its place among the tokens of the forward pass.
        for path in paths:
            if path[-1] in new_nodes:
                continue
            start = len(path) - 1
            while start and not (path[start - 1].computed or path[start - 1] in new_nodes):
                start -= 1
            rows.append(Row([node.slot for node in path], [node.token for node in path[start:]]))
            for node in path[start:]:
                new_nodes[node] = len(new_nodes)
        self._make_room()
        slots = torch.tensor([node.slot for node in new_nodes])

        def store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            all_keys, all_values = self._layers[layer]
            return all_keys.index_copy_(0, slots, keys), all_values.index_copy_(0, slots, values)

        ends = torch.tensor([new_nodes[path[-1]] for path in paths])
        output = self._model(**packed_inputs(self._model, rows, store), logits_to_keep=ends)
        for node in new_nodes:
            node.computed = True
        self.computed_tokens += len(new_nodes)
        logits: torch.Tensor = output.logits[0].float()
        return logits

    def _make_room(self) -> None:
        """Grows the buffers a layer at a time. The system gives them memory only as their slots are written."""
        needed = len(self._nodes) + len(self._free_slots)
        size = self._layers[0].shape[1]
        if needed > size:
            for layer, old in enumerate(self._layers):
                self._layers[layer] = self._buffer(2 * needed)
                self._layers[layer][:, :size] = old

    def _buffer(self, slots: int) -> torch.Tensor:
        """Returns room for one layer's keys and values: (2, slots, heads, size)."""
        return torch.empty(2, slots, *self._token_shape, dtype=self._model.dtype)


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
