"""Runs a whole audit on a list of solutions."""

from collections import Counter
from collections.abc import Sequence

from mshep_rl.agents.replay import check_replay
from mshep_rl.auditing.blind_spots import prm_role, step_edits
from mshep_rl.auditing.exploits import Rewarder, Scorers, discount, edit_gains, needs_groups
from mshep_rl.auditing.quality import JudgedScores, difference, quality
from mshep_rl.auditing.ranking import ranking
from mshep_rl.auditing.results import AuditResult, PrmQuality, verdict
from mshep_rl.errors import DataError
from mshep_rl.evaluation.verification import graded, pools_of, verify
from mshep_rl.records import Pooling, Solution
from mshep_rl.scoring.loading import score_kind
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.shaping import Shaping
from mshep_rl.shaping.pooling import pooling_of
from mshep_rl.tasks import Task

EDITED = 300
_REPLAYED = 20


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
) -> AuditResult:
    """Says whether a PRM is any good and where it is blind, and whether a shaping ranks well and can be gamed.

    Args:
        solutions: Solutions with step labels, verdicts or gold answers.
        task: The task whose step rule and grader PPO will use.
        shaping: The shaping config. With None, only the PRM is judged.
        prm: The scorer of the steps. With None, the solutions' stored scores are used, which show no blind spots.
        second_prm: Another PRM, to compare with the first.
        orm: The ORM, for a shaping that uses its score.
        edited: How many solutions get each edit.
        keep_scores: Whether the stored scores came from these scorers, so that they need not be made again.
        pooling: How stored scores rank solutions, if there is no `prm`. None is the one that their scorer recorded.

    Example:
        result = audit(read_solutions(file), load_task("lab"), load_shaping("default"), load_scorer("runs/lab/prm"))
        print(result["verdict"])
    """
    if prm:
        pooling = prm.card.pooling
    elif pooling is None:
        pooling = pooling_of(solutions)
    if shaping and prm:
        shaping.check_scores(score_kind(prm))
    elif shaping and pooling == "sum":
        shaping.check_scores("log_ratios")

    rows = _with_outcomes([row for row in solutions if row.steps], task)
    if task.environment:  # An edit's gain is measured against the record, so the environment must repeat that.
        check_replay(task, rows[:: 1 + len(rows) // _REPLAYED], tokenizer=None)
    for scorer in (prm, orm):
        if scorer and not keep_scores:
            rows = scorer.score_solutions(rows, "solutions", skip_too_long=True)
    rescored = second_prm.score_solutions(rows, "solutions, again", skip_too_long=True) if second_prm else rows
    kept = [k for k, row in enumerate(rows) if row.step_scores and rescored[k].step_scores]
    if not kept:
        raise DataError("no solution has `step_scores`: give --prm, or run `mshep score` first")
    rows = _each_copy([rows[k] for k in kept])

    first = JudgedScores(rows, pooling)
    result = AuditResult(solutions=len(rows), problems=len({row.id for row in rows}))
    result["left_out"] = len(solutions) - len(kept)
    result["prm"] = _audit_prm(first, task)
    if prm:
        result["step_edits"] = step_edits(rows, task, prm, shaping, edited)
        result["blind_spots"] = [name for name, edit in result["step_edits"].items() if edit and edit["fails"]]
        result["prm_role"] = prm_role(shaping)
    if second_prm:
        second = JudgedScores(_each_copy([rescored[k] for k in kept]), second_prm.card.pooling)
        result["second_prm"] = _audit_prm(second, task)
        result["second_minus_first"] = difference(first, second)
        result["second_step_edits"] = step_edits(second.rows, task, second_prm, shaping, edited)
    if shaping:
        given: Scorers = {"prm": prm, "orm": orm}
        result |= _audit_shaping(rows, task, shaping, {kind: given[kind] for kind in shaping.reward_models}, edited)
    result["passed"], result["verdict"] = verdict(result)
    return result


def _each_copy(rows: Sequence[Solution]) -> list[Solution]:
    """Repeats each solution as often as the policy wrote it."""
    return [row.model_copy(update={"copies": 1}) for row in rows for _ in range(row.copies)]


def _with_outcomes(rows: Sequence[Solution], task: Task) -> list[Solution]:
    """Gives each solution a verdict. With no gold answer, it counts as right if its last step is labelled good."""
    judged = []
    for row in graded(rows, task):
        if row.correct is not None:
            judged.append(row)
        elif row.labels:
            judged.append(row.model_copy(update={"correct": row.labels[-1]}))
        else:
            raise DataError(f"a solution to problem {row.id} has no `labels`, no `correct` and no gold answer")
    return judged


def _audit_prm(judged: JudgedScores, task: Task) -> PrmQuality:
    """Adds best-of-N and the vote to the metrics, if the rows are a policy's samples. Added rollouts are not."""
    result = quality(judged)
    rows = list(judged.rows)
    has_one_a_problem = len({row.id for row in rows}) == len(rows)
    if not (has_one_a_problem or any((row.model_extra or {}).get("from_rollout") for row in rows)):
        accuracy = verify(pools_of(rows, task, ["prm"], judged.pooling))
        result["best_of_n"] = accuracy["prm"]
        result["self_consistency"] = accuracy["self_consistency"]
    return result


def _audit_shaping(rows: list[Solution], task: Task, shaping: Shaping, scorers: Scorers, edited: int) -> AuditResult:
    count = len(rows)
    if needs_groups(shaping):
        group_sizes = Counter(row.id for row in rows)
        rows = [row for row in rows if group_sizes[row.id] > 1]
    if not rows:
        return AuditResult(without_a_group=count)

    rewarder = Rewarder(shaping, rows, task)
    edits = edit_gains(rewarder, task, scorers, edited)
    totals = [rewarder.earned(number, facts).total for number, facts in enumerate(rewarder.facts)]
    return AuditResult(
        without_a_group=count - len(rows),
        discounts=shaping.steps_change_the_total and discount(shaping) < 1,
        ranking=ranking(rows, totals),
        edits=edits,
        exploits=[name for name, edit in edits.items() if edit and edit["gains"]],
        not_tried=[name for name, edit in edits.items() if edit is None],
    )
