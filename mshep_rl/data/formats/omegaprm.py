"""OmegaPRM's search trees, as OpenR saves them: nested, or as a flat list of prefixes."""

from mshep_rl.data import limits
from mshep_rl.data.formats.base import Context, Format
from mshep_rl.data.formats.cells import Cell, parse_cell, without
from mshep_rl.data.formats.fields import with_problem, with_steps
from mshep_rl.records import Row

_KEY = "reasoning_steps"

_Path = tuple[tuple[str, float], ...]
"""Each step from the root on, with the share of its rollouts that reached the answer."""


class OmegaPrm(Format):
    """A tree under `reasoning_steps`, in which each node has an `mc_value`. Each path to a leaf is one solution."""

    name = "omegaprm"

    def matches(self, row: Row, context: Context) -> bool:
        nodes = parse_cell(row.get(_KEY))
        first = nodes[0] if isinstance(nodes, list) and nodes else nodes
        return isinstance(first, dict) and "mc_value" in first

    def read(self, row: Row, context: Context) -> list[Row]:
        problem = with_problem(without(row, _KEY))
        if context.want == "problems":
            return [problem]
        solutions = _solutions(row[_KEY], problem["problem"])
        limits.check_candidates(len(solutions), len(problem))
        return [with_steps(problem | solution) for solution in solutions]


def _solutions(tree: Cell, problem: str) -> list[Row]:
    """Returns the fields of each distinct path to a leaf. In a flat list, a whole prefix is one step."""
    tree = parse_cell(tree)
    if isinstance(tree, list):
        nodes = (_step(node, "solution_prefix") for node in tree)
        paths: list[_Path] = [((text.strip().removeprefix(problem.strip()).strip(), value),) for text, value in nodes]
    else:
        paths = _paths(tree)
    distinct: dict[tuple[str, ...], list[float]] = {}
    for path in paths:
        if path and all(text.strip() for text, _ in path):
            distinct.setdefault(tuple(text for text, _ in path), [value for _, value in path])
    if not distinct:
        raise ValueError(f"`{_KEY}` has no step below its root")
    return [
        {"steps": list(steps), "labels": [value > 0 for value in values], "soft_labels": values}
        for steps, values in distinct.items()
    ]


def _paths(root: Row) -> list[_Path]:
    """Returns the path to each leaf. A loop walks the tree, since a deep one would overflow the stack."""
    found: list[_Path] = []
    unfolded = 0
    waiting: list[tuple[Row, _Path]] = [(root, ())]
    while waiting:
        node, path = waiting.pop()
        limits.check(len(path), limits.STEPS, "the solution", "steps")
        children = node.get("children")
        if not children:
            found.append(path)
        elif isinstance(children, list):
            unfolded += len(children) * (len(path) + 1)
            limits.check(unfolded, limits.UNFOLDED, "the tree", "steps, counted once for each path")
            waiting += [(child, (*path, _step(child, "text"))) for child in reversed(children)]
        else:
            raise ValueError(f"`children` must be a list, not {children!r:.60}")
    return found


def _step(node: object, key: str) -> tuple[str, float]:
    """Returns a node's text, which is under `key`, and its value."""
    text, value = (node.get(key), node.get("mc_value")) if isinstance(node, dict) else (None, None)
    if isinstance(text, str) and isinstance(value, int | float) and 0 <= value <= 1:
        return text, float(value)
    raise ValueError(f"a node of `{_KEY}` needs its `{key}`, and an `mc_value` from 0 to 1: {node!r:.100}")
