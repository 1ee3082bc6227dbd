"""The command `mshep shape`."""

import json
import logging
import math
from typing import Annotated

import typer

from mshep_rl.cli.arguments import ColumnFlags, reading_from
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.data import Reading, read_solutions
from mshep_rl.errors import ConfigError, DataError, RewardError, printable
from mshep_rl.shaping import Facts, Resolved, load_shaping, resolve
from mshep_rl.shaping.explanation import Explanation, group_of
from mshep_rl.tasks import Task, load_task

logger = logging.getLogger(__name__)


def shape(
    config: Annotated[str, typer.Argument(help="A name in recipes/shaping/, or a YAML file.")],
    records: Annotated[str | None, typer.Argument(help="Scored records, in place of --scores.")] = None,
    row: Annotated[int, typer.Option(min=1, help="Which record. Those with its id are its group.")] = 1,
    task: Annotated[str | None, typer.Option(help="Accept only this task's form of final answer.")] = None,
    scores: Annotated[str | None, typer.Option(help="The PRM's step scores, separated by commas.")] = None,
    correct: Annotated[bool, typer.Option("--correct", help="The final answer is right.")] = False,
    no_answer: Annotated[bool, typer.Option("--no-answer", help="It was cut off, or states no answer.")] = False,
    orm_score: Annotated[float | None, typer.Option(help="The ORM's score.")] = None,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Show the rewards that a shaping config gives one response, before the KL term.

    Example: mshep shape default --scores 0.9,0.8,0.1,0.7

    Example: mshep shape default runs/lab/ppo/samples.jsonl --row 2
    """
    resolved = resolve(load_shaping(config))
    for warning in resolved.warnings:
        logger.warning("%s", warning)
    if resolved.shaping.gives_no_reward:
        logger.warning("This config gives no reward, and the launcher refuses it.")
    if resolved.shaping.kl.placement == "loss" and resolved.shaping.kl.estimator == "k1":
        logger.warning("The launcher refuses k1 in the loss without --algo.kl.unbiased_gradient.")
    if records is None:
        if resolved.shaping.turns:
            raise ConfigError(f"{config} pays an environment's turns, so give a file of episodes")
        if scores is None and resolved.shaping.needs_prm:
            raise ConfigError(f"{config} gives step rewards, so give --scores or a file of scored records")
        explanation = Explanation.of(resolved, [_from_options(scores or "", correct, no_answer, orm_score)])
    elif scores is not None or correct or no_answer or orm_score is not None:
        raise ConfigError("a record brings its own facts: leave out --scores, --correct, --no-answer and --orm-score")
    else:
        loaded = load_task(task) if task else None
        explanation = _from_records(resolved, records, row, loaded or Task(), reading_from(column, loaded))
    show = _print_json if as_json else _print_table
    show(explanation, is_a_record=records is not None)


def _from_options(scores: str, correct: bool, no_answer: bool, orm_score: float | None) -> Facts:
    try:
        values = [float(score) for score in scores.split(",")] if scores.strip() else []
    except ValueError:
        raise ConfigError(f"--scores {scores}: give numbers separated by commas") from None
    if not all(map(math.isfinite, values)):
        raise ConfigError(f"--scores {scores}: a score is not a probability or any other finite number")
    if correct and no_answer:
        raise ConfigError("--correct and --no-answer cannot both hold")
    steps = [""] * len(values)
    return Facts(steps=steps, correct=correct, answered=not no_answer, step_scores=values, orm_score=orm_score)


def _from_records(resolved: Resolved, source: str, row: int, task: Task, reading: Reading) -> Explanation:
    solutions = read_solutions(source, reading=reading)
    if row > len(solutions):
        raise DataError(f"--row {row}: {source} has {len(solutions)} rows")
    try:
        return Explanation.of(resolved, group_of(solutions[row - 1], solutions, resolved.shaping, task))
    except (ConfigError, DataError, RewardError) as error:
        raise DataError(f"{source}, row {row}: {error}") from None


def _print_json(explanation: Explanation, *, is_a_record: bool) -> None:
    rewards = explanation.rewards
    shown: dict[str, object] = {"step_rewards": rewards.steps, "terminal_reward": rewards.terminal}
    if rewards.credit is not None:
        shown["step_credit"] = rewards.credit
    if is_a_record:
        shown["steps"] = explanation.facts.steps
        shown["step_scores"] = explanation.facts.step_scores
        shown["returns" if explanation.can_discount else "undiscounted_returns"] = explanation.returns()
        shown["advantages"] = explanation.advantages() if rewards.steps else []
    print(json.dumps(shown))


def _print_table(explanation: Explanation, *, is_a_record: bool) -> None:
    facts = explanation.facts
    rewards = explanation.rewards
    columns = {"reward": rewards.steps}
    columns["return" if explanation.can_discount else "undiscounted return"] = explanation.returns()
    if rewards.credit is not None:
        columns["credit"] = rewards.credit
    advantages = explanation.advantages() if is_a_record else None
    if advantages:
        columns["advantage" if explanation.resolved.whiten == "none" else "advantage before whitening"] = advantages

    rows = []
    for k, step in enumerate(facts.steps):
        title = f"{k + 1}  {printable(step)}" if is_a_record else str(k + 1)
        score = f"{facts.step_scores[k]:.3f}" if facts.step_scores else ""
        rows.append((title, score, *(f"{values[k]:+.3f}" for values in columns.values())))
    rows.append(("terminal", "", f"{rewards.terminal:+.3f}"))
    print_table(("step", "score", *columns), rows)
