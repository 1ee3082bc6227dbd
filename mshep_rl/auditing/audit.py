"""Puts the three questions to a file of solutions."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mshep_rl.auditing import exploits
from mshep_rl.auditing.quality import Judged, paired, quality
from mshep_rl.auditing.ranking import ranking
from mshep_rl.auditing.verdict import verdict
from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.shaping import Facts, Shaping, pay
from mshep_rl.tasks import Task
from mshep_rl.verification import pools_of, verify
from mshep_rl.verification.facts import facts_of
from mshep_rl.verification.metrics import graded, with_weights

EDITED = 300


def audit(
    solutions: Sequence[Solution],
    task: Task,
    shaping: Shaping | None,
    prm: LoadedScorer | None = None,
    second_prm: LoadedScorer | None = None,
    orm: LoadedScorer | None = None,
    edited: int = EDITED,
    keep_scores: bool = False,
) -> dict[str, Any]:
    """Returns the figures that docs/audit.md describes. With no `shaping`, only the PRM is judged.

    Scorers replace the stored scores, unless `keep_scores` says that those came from them.
    """
    rows = _with_outcomes([row for row in solutions if row.steps], task)
    if not keep_scores:
        for scorer in filter(None, (prm, orm)):
            rows = scorer.score_solutions(rows, "solutions", skip_too_long=True)
    others = second_prm.score_solutions(rows, "solutions, again", skip_too_long=True) if second_prm else rows
    kept = [k for k, row in enumerate(rows) if row.step_scores and others[k].step_scores]
    if not kept:
        raise DataError("no solution has `step_scores`: give --prm, or run `mshep score` first")
    rows, others = [rows[k] for k in kept], [others[k] for k in kept]
    by_step = all(row.labels for row in rows)
    found: dict[str, Any] = {
        "solutions": len(rows),
        "problems": len({row.id for row in rows}),
        "left_out": len(solutions) - len(rows),
        "prm": quality(Judged(rows, by_step)) | _as_a_verifier(rows, task),
    }
    if second_prm:
        found["second_prm"] = quality(Judged(others, by_step)) | _as_a_verifier(others, task)
        found["second_minus_first"] = paired(Judged(rows, by_step), Judged(others, by_step))
    if shaping:
        found |= _audit_shaping(rows, task, shaping, {"prm": prm, "orm": orm}, edited)
    return found | verdict(found)


def _with_outcomes(rows: Sequence[Solution], task: Task) -> list[Solution]:
    """With no verdict and no gold answer, a solution counts as right if its last step is labelled good."""
    found = []
    for row in graded(rows, task):
        if row.correct is None and not row.labels:
            raise DataError(f"a solution to problem {row.id} has no `labels`, no `correct` and no gold answer")
        found.append(row.model_copy(update={"correct": row.labels[-1]}) if row.correct is None and row.labels else row)
    return found


def _as_a_verifier(rows: list[Solution], task: Task) -> dict[str, float]:
    if len({row.id for row in rows}) == len(rows):
        return {}
    figures = verify(pools_of(with_weights(rows, ["prm"]), task, ["prm"]))
    return {"best_of_n": figures["prm"], "self_consistency": figures["self_consistency"]}


def _audit_shaping(
    rows: list[Solution], task: Task, shaping: Shaping, scorers: dict[Kind, LoadedScorer | None], edited: int
) -> dict[str, Any]:
    facts, groups = [facts_of(row, task, must_grade=False) for row in rows], defaultdict(list)
    for number, row in enumerate(rows):
        groups[row.id].append(number)

    def reward(number: int, own: Facts) -> float:
        others = groups[rows[number].id] if shaping.step.needing("a group") else []
        return pay(shaping, [own, *(facts[k] for k in others if k != number)])[0].total

    editable = [number for number, row in enumerate(rows) if len(row.steps) > 1]
    chosen = sorted(random.Random(0).sample(editable, min(edited, len(editable))))
    edits = exploits.gains(rows, facts, chosen, reward, task, {kind: scorers[kind] for kind in shaping.reward_models})
    return {
        "ranking": ranking(rows, [reward(number, own) for number, own in enumerate(facts)]),
        "edits": edits,
        "exploits": [name for name, result in edits.items() if result and result["gains"]],
        "not_tried": [name for name, result in edits.items() if result is None],
    }
