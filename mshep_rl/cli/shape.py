"""`mshep shape`."""

import json
import logging
import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import Reading, read_solutions
from mshep_rl.errors import ConfigError, DataError, RewardError, printable
from mshep_rl.evaluation.facts import facts_of
from mshep_rl.shaping import Facts, Payment, Resolved, advantages, baselines, load_shaping, pay, resolve
from mshep_rl.shaping.settings import GROUP_ESTIMATORS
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
    """Show what a shaping config pays one response, before the KL term.

    Example: mshep shape default --scores 0.9,0.8,0.1,0.7

    Example: mshep shape default runs/lab/ppo/samples.jsonl --row 2
    """
    resolved = resolve(load_shaping(config))
    for warning in resolved.warnings:
        logger.warning("%s", warning)
    if resolved.shaping.pays_nothing:
        logger.warning("This config pays nothing, and the launcher refuses it.")
    if (resolved.shaping.kl.placement, resolved.shaping.kl.estimator) == ("loss", "k1"):
        logger.warning("The launcher refuses k1 in the loss without --algo.kl.unbiased_gradient.")
    if records is None:
        if scores is None and resolved.shaping.needs_prm:
            raise ConfigError(f"{config} pays step rewards, so give --scores or a file of scored records")
        facts = _from_options(scores or "", correct, no_answer, orm_score)
        (payment,) = pay(resolved.shaping, [facts])
    elif scores is not None or correct or no_answer or orm_score is not None:
        raise ConfigError("a record brings its own facts: leave out --scores, --correct, --no-answer and --orm-score")
    else:
        loaded = load_task(task) if task else Task()
        reading = reading_from(column, loaded if task else None)
        facts, (payment, *others) = _from_records(resolved, records, row, loaded, reading)

    # A token clock's discount depends on the tokenizer, which a record does not name.
    gamma = resolved.values["advantage.gamma"]
    returns = _returns(payment, gamma if resolved.clock == "step" else 1.0)
    title = "return" if resolved.clock == "step" or gamma == 1 else "undiscounted return"
    columns = {title: returns}
    if payment.credit is not None:
        columns["credit"] = payment.credit
    estimated = _advantages(resolved, [payment, *others]) if records else None
    if estimated:
        columns["advantage" if resolved.whiten == "none" else "advantage before whitening"] = estimated
    if as_json:
        figures: dict[str, Any] = {"step_rewards": payment.steps, "terminal_reward": payment.terminal}
        if payment.credit is not None:
            figures["step_credit"] = payment.credit
        if records:
            figures |= {"steps": facts.steps, "step_scores": facts.step_scores, title.replace(" ", "_") + "s": returns}
            figures["advantages"] = estimated if payment.steps else []
        print(json.dumps(figures))
    else:
        _print(facts, payment, columns, with_text=records is not None)


def _from_options(scores: str, correct: bool, no_answer: bool, orm_score: float | None) -> Facts:
    try:
        values = [float(score) for score in scores.split(",")] if scores.strip() else []
    except ValueError:
        raise ConfigError(f"--scores {scores}: give numbers separated by commas") from None
    if not all(map(math.isfinite, values)):
        raise ConfigError(f"--scores {scores}: a score is not a probability or any other finite number")
    if correct and no_answer:
        raise ConfigError("--correct and --no-answer cannot both hold")
    return Facts([""] * len(values), correct, not no_answer, values, orm_score)


def _from_records(
    resolved: Resolved, source: str, row: int, task: Task, reading: Reading
) -> tuple[Facts, list[Payment]]:
    """Returns the record's facts, and its payment followed by those of the rest of its group."""
    solutions = read_solutions(source, reading=reading)
    if row > len(solutions):
        raise DataError(f"--row {row}: {source} has {len(solutions)} rows")
    group = [chosen := solutions[row - 1]]
    is_a_sample = "step_rewards" in (chosen.model_extra or {})
    if resolved.shaping.step.needing("a group") and is_a_sample:
        raise DataError(f"{source}, row {row}: PPO's samples lack the rest of their group; read its `step_rewards`")
    others = [] if is_a_sample else [own for own in solutions if own.id == chosen.id for _ in range(own.copies)]
    if others:
        others.remove(chosen)
    if resolved.shaping.step.needing("a group"):
        group += others
    elif resolved.shaping.advantage.estimator in GROUP_ESTIMATORS:
        group += [other for other in others if other.step_scores is not None or not resolved.shaping.needs_prm]
    try:
        facts = [facts_of(solution, task, resolved.shaping.needs_outcome) for solution in group]
        if is_a_sample:  # PPO has recorded the tokens, by which it weighed the steps.
            facts[0] = replace(facts[0], step_ends=(chosen.model_extra or {}).get("step_ends"))
        return facts[0], pay(resolved.shaping, facts)
    except (ConfigError, DataError, RewardError) as error:
        raise DataError(f"{source}, row {row}: {error}") from None


def _returns(payment: Payment, gamma: float) -> list[float]:
    """From each step on. The terminal reward falls on the last step's last token."""
    rewards = np.array([payment.steps], np.float32)
    rewards[:, -1:] += payment.terminal
    return [round(value, 6) for value in advantages.discounted_returns(rewards, gamma)[0].tolist()]


def _advantages(resolved: Resolved, group: list[Payment]) -> list[float] | None:
    """Returns the first response's advantages, before KL and whitening. None if the records cannot tell them."""
    shaping, own = resolved.shaping, group[0]
    estimator, gamma = resolved.values["advantage.estimator"], resolved.values["advantage.gamma"]
    if own.credit is not None:  # The estimator then has the terminal rewards alone, and the credit is added.
        without_steps = [Payment([0.0] * len(each.steps), each.terms) for each in group]
        estimated = _advantages(resolved, without_steps)
        return estimated and [round(value + credit, 6) for value, credit in zip(estimated, own.credit, strict=True)]
    if estimator == "gae":
        lacking = "a critic's values"
    elif estimator == "reinforce":
        if gamma == 1 or resolved.clock == "step":
            return _returns(own, gamma)
        lacking = "the tokens, on the token clock"
    elif estimator in GROUP_ESTIMATORS and len(group) > 1:
        steps, terminals = [each.steps for each in group], [each.terminal for each in group]
        rewards = baselines.with_baseline(estimator, shaping.baseline or "total", steps, terminals)[0]
        return [round(value, 6) for value in baselines.returns(rewards)[: len(own.steps)]]
    else:
        lacking = "other records with the same id" if estimator in GROUP_ESTIMATORS else "a whole batch"
    logger.info("There are no advantages to show: %s needs %s.", estimator, lacking)
    return None


def _print(facts: Facts, payment: Payment, columns: dict[str, list[float]], with_text: bool) -> None:
    scores = [f"{score:.3f}" for score in facts.step_scores] if facts.step_scores else [""] * len(facts.steps)
    rows = []
    for k, (score, *figures) in enumerate(zip(scores, payment.steps, *columns.values(), strict=True)):
        step = f"{k + 1}  {printable(facts.steps[k])}" if with_text else str(k + 1)
        rows.append((step, score, *(f"{figure:+.3f}" for figure in figures)))
    print_table(("step", "score", "reward", *columns), [*rows, ("terminal", "", f"{payment.terminal:+.3f}")])
