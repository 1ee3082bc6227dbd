"""Puts the three questions to a file of solutions."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from mshep_rl.auditing import exploits
from mshep_rl.auditing.quality import Judged, paired, quality
from mshep_rl.auditing.ranking import ranking
from mshep_rl.auditing.verdict import verdict
from mshep_rl.errors import DataError
from mshep_rl.evaluation import pools_of, verify
from mshep_rl.evaluation.metrics import graded, with_weights
from mshep_rl.records import Pooling, Solution
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import score_kind
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.shaping import Facts, ResponseRewards, Shaping, pay
from mshep_rl.shaping.advantages import discounted_returns
from mshep_rl.shaping.baselines import joined, with_baseline
from mshep_rl.shaping.pooling import pooling_of
from mshep_rl.tasks import Task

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
    pooling: Pooling | None = None,
) -> dict[str, Any]:
    """Returns the figures that docs/rewards.md describes. With no `shaping`, only the PRM is judged.

    Scorers replace the stored scores, unless `keep_scores` says that those came from them. `pooling` ranks solutions
    where there is no `prm` to say how. None is the pooling that their scorer recorded.
    """
    pooling = prm.card.pooling if prm else pooling or pooling_of(solutions)
    if shaping and prm:
        shaping.check_scores(score_kind(prm))
    elif shaping and pooling == "sum":
        shaping.check_scores("log_ratios")
    rows = _with_outcomes([row for row in solutions if row.steps], task)
    if not keep_scores:
        for scorer in filter(None, (prm, orm)):
            rows = scorer.score_solutions(rows, "solutions", skip_too_long=True)
    others = second_prm.score_solutions(rows, "solutions, again", skip_too_long=True) if second_prm else rows
    kept = [k for k, row in enumerate(rows) if row.step_scores and others[k].step_scores]
    if not kept:
        raise DataError("no solution has `step_scores`: give --prm, or run `mshep score` first")
    left_out = len(solutions) - len(kept)
    rows, others = (_each_copy([scored[k] for k in kept]) for scored in (rows, others))
    by_step = all(row.labels for row in rows)
    first = Judged(rows, by_step, pooling)
    found: dict[str, Any] = {
        "solutions": len(rows),
        "problems": len({row.id for row in rows}),
        "left_out": left_out,
        "prm": quality(first) | _as_a_verifier(rows, task, pooling),
    }
    if second_prm:
        second = Judged(others, by_step, second_prm.card.pooling)
        found["second_prm"] = quality(second) | _as_a_verifier(others, task, second_prm.card.pooling)
        found["second_minus_first"] = paired(first, second)
    if shaping:
        found |= _audit_shaping(rows, task, shaping, {"prm": prm, "orm": orm}, edited)
    return found | verdict(found)


def _each_copy(rows: Sequence[Solution]) -> list[Solution]:
    """A solution that the policy wrote several times counts as often."""
    return [row.model_copy(update={"copies": 1}) for row in rows for _ in range(row.copies)]


def _with_outcomes(rows: Sequence[Solution], task: Task) -> list[Solution]:
    """With no verdict and no gold answer, a solution counts as right if its last step is labelled good."""
    found = []
    for row in graded(rows, task):
        if row.correct is None and not row.labels:
            raise DataError(f"a solution to problem {row.id} has no `labels`, no `correct` and no gold answer")
        found.append(row.model_copy(update={"correct": row.labels[-1]}) if row.correct is None and row.labels else row)
    return found


def _as_a_verifier(rows: list[Solution], task: Task, pooling: Pooling) -> dict[str, float]:
    """Labelling adds rollouts and leaves out unsolved problems, so its rows are no sample of the policy."""
    if len({row.id for row in rows}) == len(rows) or any((row.model_extra or {}).get("from_rollout") for row in rows):
        return {}
    figures = verify(pools_of(with_weights(rows, ["prm"], pooling), task, ["prm"], pooling))
    return {"best_of_n": figures["prm"], "self_consistency": figures["self_consistency"]}


def _audit_shaping(
    rows: list[Solution], task: Task, shaping: Shaping, scorers: dict[Kind, LoadedScorer | None], edited: int
) -> dict[str, Any]:
    needs_groups = bool(shaping.step.needing("a group")) or shaping.baseline == "pooled"
    sizes = Counter(row.id for row in rows)
    alone = sum(size == 1 for size in sizes.values()) if needs_groups else 0
    if not (rows := [row for row in rows if not needs_groups or sizes[row.id] > 1]):
        return {"without_a_group": alone}
    facts, groups = [Facts.of(row, task, must_grade=False) for row in rows], defaultdict(list)
    for number, row in enumerate(rows):
        groups[row.id].append(number)

    def reward(number: int, own: Facts) -> exploits.Earned:
        others = groups[rows[number].id] if needs_groups else []
        paid = pay(shaping, [own, *(facts[k] for k in others if k != number)])
        payment = paid[0]
        if shaping.baseline == "pooled":  # Its z-scores change the order.
            steps, terminals = [each.steps for each in paid], [each.terminal for each in paid]
            payment = ResponseRewards(with_baseline("group_norm", "pooled", steps, terminals)[0], {})
        return exploits.Earned(payment.total, _mean_advantage(payment, own.step_lengths, shaping))

    editable = [number for number, row in enumerate(rows) if len(row.steps) > 1]
    chosen = sorted(random.Random(0).sample(editable, min(edited, len(editable))))
    edits = exploits.gains(rows, facts, chosen, reward, task, {kind: scorers[kind] for kind in shaping.reward_models})
    return {
        "without_a_group": alone,
        "discounts": shaping.steps_change_the_total and _discount(shaping) < 1,
        "ranking": ranking(rows, [reward(number, own).total for number, own in enumerate(facts)]),
        "edits": edits,
        "exploits": [name for name, result in edits.items() if result and result["gains"]],
        "not_tried": [name for name, result in edits.items() if result is None],
    }


def _discount(shaping: Shaping) -> float:
    """Returns γλ."""
    return math.prod(rate for rate in (shaping.advantage.gamma, shaping.advantage.lambda_) if rate is not None)


def _mean_advantage(payment: ResponseRewards, lengths: Sequence[int], shaping: Shaping) -> float:
    """Weighs each step by its length, as the loss does. There are no tokens here, so only the step clock discounts."""
    if not lengths:
        return payment.total
    step_rewards = payment.steps if payment.credit is None else [0.0] * len(lengths)
    rewards = np.array(joined([step_rewards], [payment.terminal]), np.float32)
    returns = discounted_returns(rewards, _discount(shaping) if shaping.advantage.clock == "step" else 1.0)[0]
    return round(float(np.average(returns + np.array(payment.credit or 0.0), weights=lengths)), 6)
