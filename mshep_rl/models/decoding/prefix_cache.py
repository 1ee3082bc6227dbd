"""A tree of the token prefixes that a model has read, with their keys and values, under a memory bound."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from mshep_rl.models.packing import Row, packed_inputs
from mshep_rl.models.types import Model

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
    """A cache of at most `max_bytes` of keys and values, or of those of the paths in use, if they take more."""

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
