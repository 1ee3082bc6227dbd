"""What a reward model is trained to say at each step. A PRM and an ORM differ only in this."""

from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from mshep_rl.training.settings import OrmTraining, PrmTraining

Target = tuple[float, ...]
"""The probabilities of good, of bad and, with three classes, of neutral. For `labels: beta`, hits and misses."""

_BY_RATING: dict[int, Target] = {1: (1.0, 0.0, 0.0), -1: (0.0, 1.0, 0.0), 0: (0.0, 0.0, 1.0)}


def step_targets(solution: Solution, settings: PrmTraining) -> dict[int, Target]:
    """By step. One that is missing has no loss."""
    name = f"a solution to problem {solution.id}"
    if solution.labels is None:
        raise DataError(f"{name} has no `labels`: run `mshep label` first")
    sources = solution.sources or ["full"] * len(solution.steps)
    if settings.labels == "three":
        if solution.ratings is None:
            raise DataError(f"{name} has no `ratings` of -1, 0 or 1, which labels=three needs and PRM800K has")
        targets = [_BY_RATING[rating] for rating in solution.ratings]
    elif settings.labels == "soft":
        if solution.soft_labels is None or {"early", "inferred"} & set(sources):
            raise DataError(
                f"{name} has no `soft_labels` from all N completions: only strategy=paper gives them, "
                "since a count that stopped at its first hit is not a soft label"
            )
        if not all(0 <= share <= 1 for share in solution.soft_labels):
            raise DataError(f"{name} has `soft_labels` outside 0 to 1")
        targets = [(share, 1 - share) for share in solution.soft_labels]
    elif settings.labels == "beta":
        if solution.hits is None or solution.rollouts is None:
            raise DataError(f"{name} has no `hits` and `rollouts`, which labels=beta needs and Monte-Carlo labels have")
        if not all(0 <= hits <= count for hits, count in zip(solution.hits, solution.rollouts, strict=True)):
            raise DataError(f"{name} has `hits` outside 0 to its `rollouts`")
        targets = list(map(_counts, solution.hits, solution.rollouts, solution.labels))
    else:
        targets = [(float(label), float(not label)) for label in solution.labels]
    if settings.until_first_bad and False in solution.labels:
        targets = targets[: solution.labels.index(False) + 1]
    return {step: target for step, target in enumerate(targets) if settings.inferred or sources[step] != "inferred"}


def _counts(hits: int, rollouts: int, label: bool) -> Target:
    """A label with no rollouts of its own counts as one. So does the right solution behind a good one with no hit."""
    if label:
        return float(max(hits, 1)), float(rollouts - hits)
    return float(hits), float(max(rollouts - hits, 1))


def outcome(solution: Solution, task: Task) -> bool:
    """As recorded; or by the gold answer; or by the last step's label, which in Math-Shepherd's data is the outcome."""
    if solution.correct is not None:
        return solution.correct
    if task.can_check(solution):
        return task.check(solution, solution.text, solution.cut_off).correct
    if not solution.labels:
        raise DataError(f"a solution to problem {solution.id} has no `correct`, no gold answer and no `labels`")
    return solution.labels[-1]


def outcome_targets(solution: Solution, settings: OrmTraining) -> dict[int, Target]:
    steps = range(len(solution.steps))
    target = (float(bool(solution.correct)), float(not solution.correct))
    return dict.fromkeys(steps if settings.every_step else steps[-1:], target)
