"""Reads the task's problems, and fixes the splits that every later stage uses."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable
from itertools import product

from mshep_rl import lab
from mshep_rl.data import Columns, Reading, read_problems, write_records
from mshep_rl.errors import DataError
from mshep_rl.pipeline.job import Job, Report
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.records import Problem, distinct
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_ANSWER_STATED_AGAIN = re.compile(r"^####.*\n(?=The answer is)", re.MULTILINE)
_NAMES = {"train": "training", "sft": "fine-tuning", "ppo": "PPO", "verify": "verification"}


def run(job: Job) -> Report:
    splits = read_splits(job.recipe)
    warn_of_overlap(splits)
    for split, problems in splits.items():
        write_records(job.out / f"{split}.jsonl", problems)
    return {split: len(problems) for split, problems in splits.items()}


def warn_of_overlap(splits: dict[str, list[Problem]]) -> None:
    """Settings are chosen on the validation problems, so those must not be test problems either."""
    seen = {split: all_wordings(problems) for split, problems in splits.items()}
    for earlier, later in product(("train", "sft", "ppo", "validation"), ("validation", "test", "verify")):
        if earlier == later or not {earlier, later} <= splits.keys():
            continue
        if shared := [row for row in splits[later] if wordings(row) & seen[earlier]]:
            logger.warning(
                "%d of the %d %s problems are also %s problems, such as %r.",
                *(len(shared), len(splits[later]), _NAMES.get(later, later), _NAMES.get(earlier, earlier)),
                shared[0].problem[:60],
            )


def all_wordings(problems: Iterable[Problem]) -> set[str]:
    return set().union(*map(wordings, problems))


def wordings(row: Problem) -> set[str]:
    """Copies of a set differ in spacing, case and quotation marks. MetaMathQA rephrases, and names the original."""
    texts = row.problem, (row.model_extra or {}).get("original_question")
    plain = (unicodedata.normalize("NFC", text) for text in texts if isinstance(text, str) and text.strip())
    return {"".join(text.casefold().translate(_STRAIGHT_QUOTES).split()) for text in plain}


def read_splits(recipe: Recipe) -> dict[str, list[Problem]]:
    task, sizes = recipe.task, recipe.data

    def read(source: str | None, columns: Columns | None = None) -> list[Problem]:
        reading = Reading(columns or sizes.columns, skip_bad_rows=sizes.skip_bad_rows)
        return read_problems(str(source), need_answers=True, reading=reading)

    train = read(task.train)
    test = distinct(read(task.test, sizes.test_columns))
    if task.validation:
        validation = distinct(read(task.validation, sizes.validation_columns))
        validation = validation[: sizes.validation_problems]
    else:  # By a hash, so that the choice does not depend on the order of the file.
        shuffled = sorted(distinct(train), key=lambda row: hashlib.sha256(row.problem.encode()).digest())
        validation = shuffled[: sizes.validation_problems]
        held_out = {row.problem for row in validation}
        train = [row for row in train if row.problem not in held_out]
    train = train[: sizes.train_problems]
    if not train:
        raise DataError(f"data.validation_problems={sizes.validation_problems} leaves none of {task.train} to train on")
    splits = {"train": train, "validation": validation, "test": test[: sizes.test_problems]}
    for use, source in (("sft", sizes.sft_source), ("ppo", sizes.ppo_source)):
        if source:
            splits[use] = _for_tuning(read(source, Columns()), validation, task)[: sizes.train_problems]
            if not splits[use]:
                raise DataError(f"every problem in {source} is a validation problem, so none is left to train on")
    if sizes.verify_source:
        splits["verify"] = distinct(read(sizes.verify_source, Columns()))[: sizes.test_problems]
    _check_solutions(splits[recipe.split_for("sft")], sizes.sft_source or str(task.train), task)
    if task.oracle:  # Another task's problems are refused now, not once the oracle is asked about them.
        for row in [train[0], *splits[recipe.split_for("ppo")]] if recipe.ppo.oracle else train[:1]:
            lab.oracle_labels(row.problem, [], task.oracle)
    return splits


def _for_tuning(problems: list[Problem], validation: list[Problem], task: Task) -> list[Problem]:
    """MetaMathQA rephrases the training problems that validation is held out of, and gives some answers twice."""
    held_out = all_wordings(validation)
    kept = [row for row in problems if not wordings(row) & held_out]
    for row in kept if task.answer_form == "answer_is" else ():
        row.solution = row.solution and _ANSWER_STATED_AGAIN.sub("", row.solution)
    return kept


def _check_solutions(problems: list[Problem], source: str, task: Task) -> None:
    if unsolved := [row for row in problems if not row.solution]:
        raise DataError(
            f"{source}: {len(unsolved)} training problems have no worked `solution` to fine-tune on, "
            f"such as {unsolved[0].problem[:60]!r}"
        )
    sample = problems[:: 1 + len(problems) // 1000]
    if 2 * sum(task.final_answer(str(row.solution), cut_off=False) is None for row in sample) > len(sample):
        raise DataError(
            f"most solutions in {source} do not state their answer as task.answer_form={task.answer_form} asks"
        )
