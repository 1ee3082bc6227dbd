"""The decoder that does no work twice, for a model on a CPU that can be packed. It draws what `decode_all` draws.

Rows that are at the same prefix share one forward pass. A row whose random number picks a token that was drawn at its
prefix before, even in an earlier call, needs none. As rows finish, others take their place, so the batch stays full.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from mshep_rl.models.loading import Model
from mshep_rl.models.memory import key_shape
from mshep_rl.models.packing import Row, can_pack, packed_inputs
from mshep_rl.models.plain_decoder import (
    Call,
    CountFinished,
    Decoded,
    DecodingSettings,
    HasStopped,
    Rollout,
    decode_all,
)

ROLLOUTS_A_ROW = 8
"""At most this many rollouts run for each row of the batch. Those that share a row now will soon part."""


def uses_tree(model: Model, cache_gib: float) -> bool:
    """Says whether `decoder_for` gives this model the tree decoder.

    A GPU never gets it. At each token the tree lists every row's slots in Python and copies out their keys and values,
    which is little beside a CPU's matrix products, but would keep a GPU waiting.
    """
    return cache_gib > 0 and model.device.type == "cpu" and can_pack(model)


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
    """A tree of prefixes that holds at most `max_tokens`, or the paths in use if they are more."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._token_shape = key_shape(model.config)
        self.max_tokens = 0
        self.computed_tokens = 0
        self.clear()

    def clear(self) -> None:
        """Forgets every prefix, and gives back their memory."""
        self._root = Node(parent=None, token=-1, slot=-1)
        self._nodes: OrderedDict[Node, None] = OrderedDict()
        """All nodes, the least recently used first. `touch` puts a node after all of its descendants."""
        self._free_slots: list[int] = []
        self._layers = [self._buffer(0) for _ in range(self._model.config.num_hidden_layers)]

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
        self.cache = PrefixCache(model)
        self._model = model
        self._stops = stops
        self._cache_bytes = cache_bytes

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
        call = Call(self._model, sampling, self._stops, min_new_tokens, has_stopped, advance)

        def finish(unfinished: list[Rollout]) -> None:
            self.cache.max_tokens = min(self._cache_bytes, call.room.size) // call.room.token_bytes
            try:
                _Walk(call, self.cache, unfinished).finish()
            except BaseException:  # The cache may be half written, and its memory may be what is missing.
                self.cache.clear()
                raise

        return call.run([Rollout(prompt, seed) for prompt, seed in zip(prompts, seeds, strict=True)], finish)


class _Walk:
    """Rollouts on their way through the tree."""

    def __init__(self, call: Call, cache: PrefixCache, rollouts: list[Rollout]) -> None:
        self._call = call
        self._cache = cache
        self._size = call.room.rows(call.most_tokens(rollouts))
        # Sorting puts the prompts that share a prefix next to each other.
        self._waiting = iter(sorted(rollouts, key=lambda rollout: rollout.ids))
        self._running: dict[Rollout, TokenPath] = {}

    def finish(self) -> None:
        while batch := self._next_batch():
            self._draw(batch)

    def _next_batch(self) -> list[list[Rollout]]:
        """Moves the rollouts on by what is known, and returns those that need the model, grouped by their prefix."""
        batch: dict[tuple[Node, bool], list[Rollout]] = defaultdict(list)
        begun = list(self._running)
        for seen, rollout in enumerate(chain(begun, self._waiting), 1):
            if rollout not in self._running:
                self._running[rollout] = []
                self._cache.extend(self._running[rollout], rollout.ids)
            self._follow_known_draws(rollout)
            if rollout.finished:
                del self._running[rollout]
            else:
                batch[self._running[rollout][-1], self._call.may_not_end(rollout)].append(rollout)
            is_full = len(batch) >= self._size or len(self._running) >= ROLLOUTS_A_ROW * self._size
            if is_full and seen >= len(begun):
                break
        self._cache.trim(list(self._running.values()))
        self._call.report(at_least=self._size)
        return list(batch.values())[: self._size]

    def _follow_known_draws(self, rollout: Rollout) -> None:
        """Moves a rollout on for as long as its random numbers pick tokens that were drawn at its prefix before."""
        while not rollout.finished:
            distribution = self._distribution(rollout)
            for draw in self._running[rollout][-1].draws:
                if draw.low <= rollout.uniform < draw.high and draw.distribution == distribution:
                    self._take(rollout, draw)
                    break
            else:
                return

    def _draw(self, batch: list[list[Rollout]]) -> None:
        """Draws each rollout's next token, with one row of a forward pass for each group."""
        firsts = [group[0] for group in batch]
        logits = self._cache.next_logits([self._running[rollout] for rollout in firsts])
        for group, row in zip(batch, self._call.log_probs(logits, firsts), strict=True):
            node, distribution = self._running[group[0]][-1], self._distribution(group[0])
            draws = self._draws(row, [rollout.uniform for rollout in group], distribution)
            node.draws += {draw.token: draw for draw in draws}.values()
            for rollout, draw in zip(group, draws, strict=True):
                self._take(rollout, draw)

    def _draws(self, log_probs: torch.Tensor, uniforms: list[float], distribution: Distribution) -> list[Draw]:
        """Inverts the cumulative distribution of `log_probs` (V,) at each of the uniform numbers."""
        if self._call.sampling.temperature == 0:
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

    def _take(self, rollout: Rollout, draw: Draw) -> None:
        self._call.take(rollout, draw.token, draw.log_prob)
        if rollout.finished:
            self._cache.touch(self._running[rollout])
        else:
            self._cache.extend(self._running[rollout], [draw.token])

    def _distribution(self, rollout: Rollout) -> Distribution:
        return self._call.sampling.temperature, self._call.sampling.top_p, self._call.may_not_end(rollout)
