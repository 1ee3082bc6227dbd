"""Which prefixes need completions next. Each takes what is known so far, and returns nothing once it is enough."""

import math
from collections.abc import Callable, Sequence

from mshep_rl.labeling.prefixes import Chain, Prefix

Wanted = dict[Prefix, int]


def paper(chains: Sequence[Chain], n: int) -> Wanted:
    """N completions for every prefix."""
    return {prefix: n for chain in chains for prefix in chain if not prefix.rollouts}


def exact(chains: Sequence[Chain], n: int) -> Wanted:
    """One more for each prefix that has no hit yet. Further ones could not change its hard label."""
    return {prefix: 1 for chain in chains for prefix in chain if not prefix.hits and prefix.rollouts < n}


def fast(chains: Sequence[Chain], n: int) -> Wanted:
    """One more for the prefix that each solution's search for its first bad step is at.

    This assumes that a solution never recovers. If a prefix reached the right answer, the earlier steps are good.
    If a prefix is bad, so are the later steps.
    """
    return {probe: 1 for chain in chains if (probe := _probe(chain, n))}


def completions_left(strategy: str, chains: Sequence[Chain], n: int) -> float:
    """Estimates the completions that are still needed, as if each prefix that is being tried took all N."""
    left = float(sum(prefix.draws_left(n) for prefix in STRATEGIES[strategy](chains, n)))
    if STRATEGIES[strategy] is fast:  # Each search then goes on by halves, and about half of its probes take all N.
        searches = {tuple(chain[slice(*_undecided(chain, n))]) for chain in chains}
        left += sum(prefixes[-1].draws_left(n) / 2 * math.log2(len(prefixes)) for prefixes in searches if prefixes)
    return left


def _undecided(chain: Chain, n: int) -> tuple[int, int]:
    """Returns the range of the prefixes that `fast` takes for neither good nor bad."""
    good = sum(prefix.witnessed for prefix in chain)
    return good, next((k for k in range(good, len(chain)) if not chain[k].draws_left(n)), len(chain))


def _probe(chain: Chain, n: int) -> Prefix | None:
    good, bad = _undecided(chain, n)
    if not (open_ones := chain[good:bad]):
        return None
    if begun := next((prefix for prefix in open_ones if prefix.rollouts), None):
        return begun
    # If the likeliest suspect is known to be bad already, it is left to show that the prefix before it is good.
    if suspects := [prefix for prefix in chain[good : bad + 1] if prefix.score is not None and prefix.score < 0.5]:
        likeliest = min(suspects, key=lambda prefix: prefix.score or 0.0)
        return likeliest if likeliest in open_ones else open_ones[-1]
    # A solution that leaves a path known to work has most likely gone wrong just there.
    if good and any(sibling.witnessed for sibling in chain[good - 1].children.values()):
        return open_ones[0]
    # Bisect, but left of the middle: a good prefix shows itself in a few completions, and a bad one takes all N.
    return open_ones[len(open_ones) // 3]


STRATEGIES: dict[str, Callable[[Sequence[Chain], int], Wanted]] = {
    "paper": paper,
    "exact": exact,
    "fast": fast,
    "adaptive": fast,
}
"""`adaptive` searches as `fast` does. It differs in what it sets on each prefix beforehand."""
