"""The value targets of ReST-MCTS* (Zhang et al., arXiv 2406.03816), from the tree that a problem's solutions form."""

from collections.abc import Sequence
from typing import Any

from mshep_rl.labeling.prefixes import Prefix
from mshep_rl.records import Solution


def quality_values(good: Sequence[bool], distances: Sequence[int]) -> list[float]:
    """v_k = max(v_{k−1} ± (1 − v_{k−1}) / (m_k + 1), 0), rising at a good step and falling at a bad one, from v_0 = 0.

    The distance m_k is the fewest further steps to a right answer.
    """
    values = [0.0]
    for is_good, distance in zip(good, distances, strict=True):
        weight = (1 - values[-1]) / (distance + 1)
        values.append(max(values[-1] + (weight if is_good else -weight), 0.0))
    return values[1:]


def value_targets(graded: Sequence[Solution]) -> list[dict[str, Any]]:
    """A step is good if it lies on a right solution. A wrong branch keeps the distance of the step that it left."""
    root, known = Prefix(), dict[Prefix, int]()
    paths = [[root, *root.grow(step.strip() for step in row.steps)] for row in graded]
    for row, path in zip(graded, paths, strict=True):
        for distance, prefix in enumerate(reversed(path) if row.correct else ()):
            known[prefix] = min(distance, known.get(prefix, distance))
    targets = []
    for row, path in zip(graded, paths, strict=True):
        good, distances = [], [known.get(root, 0)]
        for prefix in path[1:]:
            is_last = prefix is path[-1]
            good.append(bool(row.correct) if is_last else prefix in known)
            if good[-1]:  # Another solution may end where this one goes on.
                distances.append(0 if is_last else max(known[prefix], 1))
            else:
                distances.append(distances[-1])
        targets.append({"labels": good, "soft_labels": quality_values(good, distances[1:])})
    return targets
