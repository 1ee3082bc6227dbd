"""`mshep shape`."""

import json
import logging
import math
from typing import Annotated, Any

import numpy as np
import typer

from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import Reading, read_solutions
from mshep_rl.errors import ConfigError, DataError, RewardError, printable
from mshep_rl.records import Solution
from mshep_rl.shaping import Facts, Payment, Resolved, advantages, load_shaping, pay, resolve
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

    Example: mshep shape clip --scores 0.9,0.8,0.2 --correct

    Example: mshep shape clip runs/lab/ppo/samples.jsonl --row 2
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
        facts, payment = _from_records(resolved, records, row, loaded, reading)

    # A token clock's discount depends on the tokenizer, which a record does not name.
    gamma = resolved.values["advantage.gamma"]
    returns = _returns(payment, gamma if resolved.clock == "step" else 1.0)
    title = "return" if resolved.clock == "step" or gamma == 1 else "undiscounted return"
    if as_json:
        figures: dict[str, Any] = {"step_rewards": payment.steps, "terminal_reward": payment.terminal}
        if records:
            figures |= {"steps": facts.steps, "step_scores": facts.step_scores, title.replace(" ", "_") + "s": returns}
        print(json.dumps(figures))
    else:
        _print(facts, payment, returns, title, with_text=records is not None)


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


def _from_records(resolved: Resolved, source: str, row: int, task: Task, reading: Reading) -> tuple[Facts, Payment]:
    solutions = read_solutions(source, reading=reading)
    if row > len(solutions):
        raise DataError(f"--row {row}: {source} has {len(solutions)} rows")
    group = [chosen := solutions[row - 1]]
    if resolved.shaping.step.needing("a group"):
        if "step_rewards" in (chosen.model_extra or {}):
            raise DataError(f"{source}, row {row}: PPO's samples lack the rest of their group; read its `step_rewards`")
        group += [other for other in solutions if other.id == chosen.id and other is not chosen]
    try:
        facts = [_facts(solution, task, bool(resolved.shaping.terminal.outcome_weight)) for solution in group]
        return facts[0], pay(resolved.shaping, facts)[0]
    except (ConfigError, DataError, RewardError) as error:
        raise DataError(f"{source}, row {row}: {error}") from None


def _facts(solution: Solution, task: Task, must_grade: bool) -> Facts:
    correct = solution.correct
    if correct is None and must_grade:
        correct = task.check(solution, solution.text, solution.cut_off).correct
    answered = solution.answered
    if answered is None:
        answered = correct or task.final_answer(solution.text, solution.cut_off) is not None
    return Facts(solution.steps, bool(correct), answered, solution.step_scores, solution.score)


def _returns(payment: Payment, gamma: float) -> list[float]:
    """From each step on. The terminal reward falls on the last step's last token."""
    rewards = np.array([payment.steps], np.float32)
    rewards[:, -1:] += payment.terminal
    return [round(value, 6) for value in advantages.discounted_returns(rewards, gamma)[0].tolist()]


def _print(facts: Facts, payment: Payment, returns: list[float], title: str, with_text: bool) -> None:
    scores = [f"{score:.3f}" for score in facts.step_scores] if facts.step_scores else [""] * len(facts.steps)
    rows = [
        (f"{k + 1}  {printable(facts.steps[k])}" if with_text else str(k + 1), score, f"{reward:+.3f}", f"{ahead:+.3f}")
        for k, (score, reward, ahead) in enumerate(zip(scores, payment.steps, returns, strict=True))
    ]
    print_table(("step", "score", "reward", title), [*rows, ("terminal", "", f"{payment.terminal:+.3f}", "")])
