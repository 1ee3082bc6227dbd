"""OmegaPRM's search trees, as OpenR saves them: nested, or as a flat list of prefixes."""

from typing import Any

from mshep_rl.data import limits
from mshep_rl.data.formats.cells import Row, structure

KEY = "reasoning_steps"

Path = tuple[tuple[str, float], ...]
"""Each step from the root on, with the share of its rollouts that reached the answer."""


def matches(row: Row) -> bool:
    nodes = structure(row.get(KEY))
    first = nodes[0] if isinstance(nodes, list) and nodes else nodes
    return isinstance(first, dict) and "mc_value" in first


def solutions(tree: Any, problem: str) -> list[Row]:
    """Returns the fields of each distinct path to a leaf. In a flat list, a whole prefix is one step."""
    tree = structure(tree)
    if isinstance(tree, list):
        nodes = (_step(node, "solution_prefix") for node in tree)
        paths: list[Path] = [((text.strip().removeprefix(problem.strip()).strip(), value),) for text, value in nodes]
    else:
        paths = _paths(tree)
    distinct: dict[tuple[str, ...], list[float]] = {}
    for path in paths:
        if path and all(text.strip() for text, _ in path):
            distinct.setdefault(tuple(text for text, _ in path), [value for _, value in path])
    if not distinct:
        raise ValueError(f"`{KEY}` has no step below its root")
    return [
        {"steps": list(steps), "labels": [value > 0 for value in values], "soft_labels": values}
        for steps, values in distinct.items()
    ]


def _paths(root: Row) -> list[Path]:
    found: list[Path] = []
    unfolded = 0
    waiting: list[tuple[Row, Path]] = [(root, ())]
    while waiting:
        node, path = waiting.pop()
        limits.check(len(path), limits.STEPS, "the solution", "steps")
        if not (children := node.get("children")):
            found.append(path)
        elif isinstance(children, list):
            unfolded += len(children) * (len(path) + 1)
            limits.check(unfolded, limits.UNFOLDED, "the tree", "steps, counted once for each path")
            waiting += [(child, (*path, _step(child, "text"))) for child in reversed(children)]
        else:
            raise ValueError(f"`children` must be a list, not {children!r:.60}")
    return found


def _step(node: Any, key: str) -> tuple[str, float]:
    text, value = (node.get(key), node.get("mc_value")) if isinstance(node, dict) else (None, None)
    if isinstance(text, str) and isinstance(value, int | float) and 0 <= value <= 1:
        return text, float(value)
    raise ValueError(f"a node of `{KEY}` needs its `{key}`, and an `mc_value` from 0 to 1: {node!r:.100}")
