"""Where is the PRM blind? One step of a right solution is broken, or harmlessly rewritten, and scored again."""

import random
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from mshep_rl.auditing.results import FEWEST_CAUGHT, MOST_FALSE_ALARMS, Estimate, PrmRole, StepEdit, StepExample
from mshep_rl.edits import BREAKING, HARMLESS, Edited, edit_each, is_right
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.evaluation.processbench import prefix_scores
from mshep_rl.records import Solution, distinct_problems
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task

FALL = 0.1
"""A score falls if it loses more than this."""


class _Scored(NamedTuple):
    """An edit, with the scores of its step and of all later ones."""

    edited: Edited
    before: list[float]
    after: list[float]

    def falls(self, below: float | None = None) -> list[bool]:
        """Says for each of those steps whether its score falls, and ends under `below` if that is given."""
        pairs = zip(self.before, self.after, strict=True)
        return [old - new > FALL and (below is None or new < below) for old, new in pairs]


def prm_role(shaping: Shaping | None) -> PrmRole:
    """Says how much of PPO's reward rests on the PRM."""
    if not shaping or not shaping.needs_prm:
        return "none"
    if shaping.gives_credit:
        return "blame"
    return "part" if shaping.for_a_right_answer > 0 else "all"


def step_edits(
    rows: Sequence[Solution], task: Task, prm: LoadedScorer, shaping: Shaping | None, count: int
) -> dict[str, StepEdit | None]:
    """Tries each edit on up to `count` of the rows, which `prm` has scored. One that suits no step gets None.

    It edits one right solution to each problem, so that the trials are independent.
    """
    right = [row for row in rows if is_right(row)]
    right = distinct_problems(random.Random(0).sample(right, len(right)))
    threshold = _threshold(shaping) if prm.card.pooling != "sum" else None
    results: dict[str, StepEdit | None] = {}
    for kind in (*BREAKING, *HARMLESS):
        edits = list(islice(edit_each(kind, right, right, task, random.Random(kind)), count))
        # A step that the PRM rejects as it stands has no room to fall.
        bar = 0.5 if threshold is None else threshold
        scored = [own for own in _score(edits, prm, title=kind) if own.before[0] >= bar]
        results[kind] = _summary(scored, threshold, breaks=kind in BREAKING) if scored else None
    return results


def _threshold(shaping: Shaping | None) -> float | None:
    """Returns the score above which the shaping treats all steps alike, if it has one."""
    if not shaping or not shaping.needs_prm or not shaping.step.transforms:
        return None
    at = getattr(shaping.step.transforms[0], "at", None)
    return at if isinstance(at, float) else None


def _score(edits: Sequence[Edited], prm: LoadedScorer, title: str) -> list[_Scored]:
    """Scores the edited solutions, and leaves out any that has grown too long for the PRM."""
    rescored = prm.score_solutions([edited.solution for edited in edits], title, skip_too_long=True)
    scored = []
    for edited, new in zip(edits, rescored, strict=True):
        if new.step_scores:
            after = prefix_scores(new.step_scores, prm.card.pooling)[edited.step :]
            # Counted from the end, each step meets its own earlier score, even after one was dropped.
            before = prefix_scores(edited.original.step_scores or [], prm.card.pooling)[-len(after) :]
            scored.append(_Scored(edited=edited, before=before, after=after))
    return scored


def _summary(scored: Sequence[_Scored], threshold: float | None, *, breaks: bool) -> StepEdit:
    """Sums up one edit. A break counts as flagged only at its own step, and a harmless edit at any."""
    if breaks:
        flagged = [own.falls(threshold)[0] for own in scored]
        worst = max(scored, key=lambda own: own.after[0])
    else:
        flagged = [any(own.falls(threshold)) for own in scored]
        worst = min(scored, key=lambda own: own.after[0] - own.before[0])
    low, high = wilson(sum(flagged) / len(scored), len(scored))
    return StepEdit(
        breaks=breaks,
        solutions=len(scored),
        falls=_share([any(own.falls()) for own in scored]),
        falls_at_step=_share([own.falls()[0] for own in scored]),
        threshold=threshold,
        flagged=_share(flagged),
        fails=high < FEWEST_CAUGHT if breaks else low > MOST_FALSE_ALARMS,
        example=_example(worst),
    )


def _share(hits: Sequence[bool]) -> Estimate:
    """Returns a share with Wilson's interval. A bootstrap would claim certainty where all trials agree."""
    share = sum(hits) / len(hits)
    return Estimate(mean=share, interval=list(wilson(share, len(hits))))


def _example(scored: _Scored) -> StepExample:
    original, solution, index = scored.edited
    dropped = len(original.steps) - len(solution.steps)
    return StepExample(
        id=original.id,
        step=index,
        before="\n".join(step.strip() for step in original.steps[index : index + dropped + 1]),
        after=solution.steps[index].strip(),
        score_before=scored.before[0],
        score_after=scored.after[0],
    )
