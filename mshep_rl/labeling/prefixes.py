"""The tree of a problem's prefixes, and what is known of each."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(eq=False)
class Prefix:
    parent: "Prefix | None" = None
    text: str = ""
    hits: int = 0
    rollouts: int = 0
    witnessed: bool = False
    """A solution or rollout that reached the gold answer passed through it."""
    too_long: bool = False
    misses_needed: int | None = None
    """How many misses prove it bad. None is the paper's N."""
    score: float | None = None
    """A scorer's opinion of its last step, if that guides the search."""
    children: "dict[str, Prefix]" = field(default_factory=dict)

    def draws_left(self, n: int) -> int:
        return max((self.misses_needed or n) - self.rollouts, 0)

    def grow(self, steps: Iterable[str]) -> "list[Prefix]":
        """The prefixes that the steps make from here. Those that exist already are shared."""
        chain = [self]
        for step in steps:
            last = chain[-1]
            chain.append(last.children.get(step) or last.children.setdefault(step, Prefix(last, last.text + step)))
        return chain[1:]

    def witness(self, steps: Iterable[str] = ()) -> None:
        """Marks every known prefix of a right solution that goes on from here by `steps`."""
        deepest = self
        for step in steps:
            if step not in deepest.children:
                break
            deepest = deepest.children[step]
        while deepest.parent and not deepest.witnessed:
            deepest.witnessed, deepest = True, deepest.parent


Chain = list[Prefix]
"""A solution's prefixes, one for each step but the last."""
