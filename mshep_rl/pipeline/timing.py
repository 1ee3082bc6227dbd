"""Estimates each stage's time from a trial. A stage starts up as it did there, and then works at the same rate."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean

from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import Unreachable
from mshep_rl.models import Tokenizer, text_ids
from mshep_rl.pipeline.plan import Plan, plan
from mshep_rl.pipeline.recipe import STAGE_RECIPE_FILE, Recipe, load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import MEASURED_ROWS, Preview, Stage, Tokens
from mshep_rl.pipeline.stage_record import StageRecord
from mshep_rl.runtime.credentials import hidden

_PPO_LENGTH = "rollout/response_length_mean"


@dataclass(frozen=True)
class Rate:
    """What a trial measured of one stage."""

    device: str
    start_up: float
    """The seconds that do not grow with the work: importing, loading and saving."""
    seconds_a_token: float
    response_tokens: float | None
    """The mean length of the responses that it wrote, if it wrote any."""

    def seconds(self, tokens: Tokens) -> float:
        return self.start_up + self.seconds_a_token * sum(tokens)


def measured_rates(trial: Recipe, root: Path) -> dict[str, Rate]:
    """Returns the rate of each stage that has finished in the folder `root` with the settings of `trial`."""
    planned = Plan(trial)
    records = RunFolder(root, trial).current(planned.stages)
    preview = planned.preview(root, set(records))
    rates = {}
    for stage in planned.stages:
        if stage.name not in records or stage.type:  # Nothing says how a user's stage grows.
            continue
        with suppress(Unreachable):
            rate = _measure(stage, records[stage.name], root, preview)
            if rate and _ran_as(stage, root):
                rates[stage.name] = rate
    return rates


def rate_of(stage: Stage, rates: dict[str, Rate]) -> Rate | None:
    """Returns the stage's rate. A trial has at most two rounds, so its second stands for the later ones."""
    return rates.get(stage.name) or rates.get(re.sub(r"_\d+$", "_2", stage.name))


def _measure(stage: Stage, record: StageRecord, root: Path, preview: Preview) -> Rate | None:
    """Returns a trial's stage's rate, if it has one. It adds to `preview` what the later stages' tokens depend on."""
    length = _response_length([root / stage.name / file for file in record.files], preview.tokenizer(stage.output))
    if length is not None:
        preview.response_tokens[stage.name] = length
    preview.sizes[stage.name] = stage.size(preview)
    tokens = stage.tokens(preview)
    if not record.device:
        return None
    if not any(tokens):
        return Rate(record.device, start_up=record.seconds, seconds_a_token=0, response_tokens=length)
    if tokens.generated:
        tokens = tokens._replace(generated=record.report.get("generated_tokens", tokens.generated))
    if not any(tokens):  # Solutions of one step leave nothing to complete.
        return None
    start_up = max(record.seconds - record.working_seconds, 0)
    return Rate(record.device, start_up, seconds_a_token=record.working_seconds / sum(tokens), response_tokens=length)


def _ran_as(stage: Stage, root: Path) -> bool:
    """Says whether a finished stage also ran with the settings that change only its speed, such as `ranks`."""
    then = next(other for other in plan(load_recipe(root / stage.name / STAGE_RECIPE_FILE)) if other.name == stage.name)
    left_out = {"task", "seed"}
    return hidden(then.model_dump(exclude=left_out)) == hidden(stage.model_dump(exclude=left_out))


def _response_length(files: Sequence[Path], tokenizer: Tokenizer) -> float | None:
    """Returns the mean tokens of the first solutions in each of a stage's files, or None if they hold none."""
    rows = [row for file in files if file.suffix == ".jsonl" for row in islice(follow_jsonl(file)(), MEASURED_ROWS)]
    means = [row[_PPO_LENGTH] for row in rows if _PPO_LENGTH in row]
    if means:  # PPO saves only a few responses, and those are its best and its worst.
        return fmean(means)
    responses = ["".join(row["steps"]) for row in rows if "steps" in row]
    return fmean(len(text_ids(tokenizer, text)) + 1 for text in responses) if responses else None
