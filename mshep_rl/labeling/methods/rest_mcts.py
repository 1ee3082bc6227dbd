"""The method `rest_mcts`: the value targets of ReST-MCTS* (Zhang et al., arXiv 2406.03816).

It draws no completions. Its tree is the one that a problem's solutions form.
"""

from collections.abc import Mapping, Sequence

from mshep_rl.labeling.interface import Method, Models, StepLabels
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution

Node = tuple[str, ...]
"""A node of the tree, as the steps that lead to it."""


class ByRestMcts(Method):
    """Calls a step good if it lies on a right solution. The soft labels measure the progress towards one."""

    use = "for a value model that guides search, from several solutions to a problem and no rollouts."
    needs_grades = True
    gives_soft_labels = True

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        distances: dict[Node, int] = {}  # These are the fewest further steps to a right answer.
        for solution in solutions:
            if solution.correct:
                for distance, node in enumerate(reversed(_path(solution))):
                    distances[node] = min(distance, distances.get(node, distance))
        return [_targets(solution, distances) for solution in solutions]


def quality_values(good: Sequence[bool], distances: Sequence[int]) -> list[float]:
    """Returns v_k = max(v_{k−1} ± (1 − v_{k−1}) / (m_k + 1), 0), from v_0 = 0.

    The value rises at a good step and falls at a bad one. m_k is the fewest further steps to a right answer.
    """
    values = [0.0]
    for is_good, distance in zip(good, distances, strict=True):
        weight = (1 - values[-1]) / (distance + 1)
        values.append(max(values[-1] + (weight if is_good else -weight), 0.0))
    return values[1:]


def _targets(solution: Solution, known: Mapping[Node, int]) -> StepLabels:
    """Returns a solution's labels. A wrong branch keeps the distance of the node at which it left the right ones."""
    root, *nodes = _path(solution)
    distance = known.get(root, 0)
    good, distances = [], []
    for node in nodes:
        is_last = len(node) == len(nodes)
        is_good = bool(solution.correct) if is_last else node in known
        if is_good:  # Another solution may end where this one goes on, so only the last step has the distance 0.
            distance = 0 if is_last else max(known[node], 1)
        good.append(is_good)
        distances.append(distance)
    return StepLabels(hard=good, soft=quality_values(good, distances))


def _path(solution: Solution) -> list[Node]:
    """Returns the root, and then the node after each step."""
    steps = tuple(step.strip() for step in solution.steps)
    return [steps[:count] for count in range(len(steps) + 1)]
