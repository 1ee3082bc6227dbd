"""Trains a PRM or an ORM, validates it, and saves it as a reward model's folder. Only training loads torch."""

from __future__ import annotations

import gc
import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, TypedDict

from mshep_rl.config import RawConfig
from mshep_rl.data import write_text
from mshep_rl.errors import ConfigError
from mshep_rl.models import Model, context_length, load_model
from mshep_rl.records import Solution, wording
from mshep_rl.runtime.files import follow_umask, locked, naming_a_full_disk
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.scoring.card import CARD_FILE, Card
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.forward import Batch, collate
from mshep_rl.scoring.readouts.interface import Readout
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.tasks import PLACEHOLDER, Task
from mshep_rl.training.examples import Examples, shared_examples
from mshep_rl.training.fit import CHECKPOINTS, FitReport, fit, load_for_training, own_device
from mshep_rl.training.preparation import Example, Preparation, SolutionCounts, curriculum, outcome, step_targets
from mshep_rl.training.settings import OrmTraining, PrmTraining, RewardTraining, reward_training

if TYPE_CHECKING:
    from torch import Tensor


logger = logging.getLogger(__name__)

_CALIBRATION_BINS = 10


class ValidationReport(TypedDict):
    """A reward model's metrics on the problems that were held out. A score of 0.5 or more predicts a good label."""

    problems: int
    labels: int
    accuracy: float
    majority_class: float
    """The accuracy of always giving the commoner label."""
    auc: float | None
    """The area under the ROC curve. It is None if all the labels are the same."""
    calibration_error: float
    """The expected gap between a score and the share of good labels, over equal bins of score."""
    candidates_a_problem: float
    pass_at_1: float
    """The accuracy of a random solution to each problem."""
    best_of_n: float
    """The accuracy of the best-scored solution to each problem."""


class RewardModelReport(FitReport, SolutionCounts):
    """What a run's results save, and `mshep train-rm --json` prints."""

    validation: ValidationReport | None


def train_new_reward_model(
    base: str | Path, solutions: Iterable[Solution], task: Task | None, kind: str, keys: RawConfig, seed: int, out: Path
) -> RewardModelReport:
    """Trains a reward model into a folder that the user names, as `mshep train-rm` and `mshep_rl.train_rm` do.

    It validates `keys` as the settings for `kind`, and refuses an `out` that is in use or holds anything else.
    """
    settings = reward_training(kind, keys)
    out = out.expanduser()
    unfinished = (out / CHECKPOINTS).is_dir() and not (out / CARD_FILE).exists()
    if out.exists() and not unfinished and (out.is_file() or any(out.iterdir())):
        raise ConfigError(f"--out {out} exists already")
    rows = iter(solutions)
    first = list(islice(rows, 1))  # A wrong file is refused before the model loads.
    with locked(out.resolve()) if is_first_rank() else nullcontext():
        return train_reward_model(base, chain(first, rows), task, settings, seed, out)


def train_reward_model(
    base: str | Path,
    solutions: Iterable[Solution],
    task: Task | None,
    settings: RewardTraining,
    seed: int,
    out: Path,
    *,
    warn: bool = True,
) -> RewardModelReport:
    """Starts from the language model `base`, and saves a reward model's folder in `out`. Interrupted, it resumes.

    Of several ranks on one machine, only the first reads `solutions`. With no `task`, their step rule is guessed.
    `warn` says whether a model that stays at chance is warned of.
    """
    encoding = settings.trained_encoding
    if is_first_rank():
        for warning in encoding.warnings():
            logger.warning("%s", warning)
    model, tokenizer = load_for_training(base, settings)
    prompt = (task or Task()).render(PLACEHOLDER, tokenizer)
    encoder = Encoder(encoding, tokenizer)
    readout = encoding.new_readout()
    readout.begin_training(model, lambda: load_model(base, device=own_device(), cpu_dtype=settings.cpu_dtype)[0])

    preparation = Preparation(solutions, task, settings)
    limit = settings.length_limit(context_length(model.config))
    with shared_examples(partial(preparation.examples, encoder, limit)) as examples:
        fit_report = _fit(model, readout, encoder, examples, settings, seed, out)
    report: RewardModelReport = {**fit_report, **preparation.counts, "validation": None}
    if not is_first_rank():
        return report

    assert preparation.task
    steps = preparation.task.model_dump(include={"step_rule", "step_version"})
    card = Card(kind=settings.kind, encoding=encoding, prompt=prompt, turns=preparation.has_episodes, **steps)
    with naming_a_full_disk(out):
        tokenizer.save_pretrained(out)
        readout.save(out, tokenizer)
        follow_umask(out)
        del model, readout  # Validation loads the saved weights, and needs this memory.
        gc.collect()
        saved = card.model_copy(update={"weights": str(out)})
        report["validation"] = _validate(saved, preparation.held_out, preparation.task, settings, warn=warn)
        write_text(out / "README.md", [_readme(card, base, settings, report)])
        card.save(out)  # This comes last, since it is what makes the folder a reward model.
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return report


class _TrainingBatch(Batch):
    targets: Tensor


def collate_examples(examples: list[Example], label_ids: list[int]) -> _TrainingBatch:
    """Returns the examples as one batch, with a row of `targets` for each step."""
    import torch

    batch = collate([example.encoded for example in examples], label_ids)
    targets = [target for example in examples for target in example.targets]
    return {**batch, "targets": torch.tensor(targets)}


def _fit(
    model: Model,
    readout: Readout,
    encoder: Encoder,
    examples: Examples[Example],
    settings: RewardTraining,
    seed: int,
    out: Path,
) -> FitReport:
    from mshep_rl.models.packing import reads_packed

    lengths = []
    steps = 0
    by_problem = defaultdict(list)
    for index, example in enumerate(examples):
        lengths.append(len(example.encoded.ids))
        steps += len(example.targets)
        by_problem[example.problem].append(index)
    steps_an_example = steps / max(len(examples), 1)

    def loss(wrapped: Model, batch: _TrainingBatch) -> Tensor:
        usual_steps = len(batch["input_ids"]) * steps_an_example
        return readout.loss(wrapped, batch, batch["targets"].float(), usual_steps)

    order = None
    short_share = settings.curriculum_share if isinstance(settings, OrmTraining) else 0.0
    if short_share or settings.by_problem:
        order = partial(curriculum, list(by_problem.values()), lengths.__getitem__, short_share, seed)
    if short_share and not settings.steps:  # The short problems come before the epochs, and take nothing from them.
        settings = settings.model_copy(update={"epochs": (settings.epochs or 1) / (1 - short_share)})
    collate_batch = partial(collate_examples, label_ids=encoder.label_ids)
    return fit(
        model, examples, collate_batch, loss, settings, seed, out, order, None if reads_packed(model) else lengths
    )


def _validate(
    card: Card, held_out: Sequence[Solution], task: Task, settings: RewardTraining, *, warn: bool
) -> ValidationReport | None:
    """Returns the metrics of the weights as they were saved, on the labels that training would have used."""
    from mshep_rl.scoring.model import RewardModel

    if held_out:
        model = RewardModel(card, cpu_dtype=settings.cpu_dtype)
        held_out = model.score_solutions(held_out, "validation", skip_too_long=True)
    predictions: list[tuple[float, bool]] = []
    candidates = []
    for row in held_out:
        score = row.score
        if card.kind == "prm":
            score = solution_score(row.step_scores, card.pooling) if row.step_scores else None
        if score is None:  # It was too long, or has no steps.
            continue
        if isinstance(settings, PrmTraining) and settings.needs_step_labels:
            assert row.step_scores and row.labels
            own = [(row.step_scores[step], row.labels[step]) for step in step_targets(row, settings)]
        else:
            own = [(score, bool(row.correct))]
        predictions += own * row.copies
        candidates.append(row.model_copy(update={"correct": outcome(row, task), "score": score}))
    if not predictions:
        logger.info("No problem was held out, so there are no validation metrics.")
        return None
    return validation_report(predictions, candidates, warn=warn)


def validation_report(
    predictions: Sequence[tuple[float, bool]], candidates: Sequence[Solution], *, warn: bool = True
) -> ValidationReport:
    """Returns the metrics of some (score, label) pairs, and of graded solutions that their `score` ranks."""
    import numpy as np
    from scipy.stats import rankdata

    pools = defaultdict(list)
    for solution in candidates:
        pools[wording(solution.problem)].append(solution)
    scores = np.array([score for score, _ in predictions], float)
    good = np.array([label for _, label in predictions], bool)
    positives, negatives = int(good.sum()), int((~good).sum())
    accuracy = float(((scores >= 0.5) == good).mean())
    majority = max(positives, negatives) / len(good)
    if warn and accuracy <= majority:
        logger.warning(
            f"On {len(pools)} validation problems the model's accuracy, {accuracy:.1%}, has not beaten always giving "
            f"the majority class, {majority:.1%}. Give it more data, more steps or another lr."
        )
    wins = rankdata(scores)[good].sum() - positives * (positives + 1) / 2
    bins = np.minimum((scores * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return ValidationReport(
        problems=len(pools),
        labels=len(good),
        accuracy=accuracy,
        majority_class=majority,
        auc=float(wins / (positives * negatives)) if positives and negatives else None,
        calibration_error=float(np.abs(np.bincount(bins, scores - good)).sum() / len(good)),
        candidates_a_problem=sum(solution.copies for solution in candidates) / len(pools),
        pass_at_1=fmean(map(_share_right, pools.values())),
        best_of_n=fmean(bool(max(pool, key=attrgetter("score")).correct) for pool in pools.values()),
    )


def _share_right(pool: list[Solution]) -> float:
    return sum(row.copies for row in pool if row.correct) / sum(row.copies for row in pool)


_README = """\
---
library_name: transformers
tags: [mshep-rl, {kind}, reward-model]
---

# {title} reward model

Trained with mshep-rl, by the method of [Math-Shepherd](https://arxiv.org/abs/2312.08935), from `{base}`.
{meaning}

```bash
mshep score FOLDER solutions.jsonl --out scored.jsonl
mshep serve FOLDER --port 8000
```

It loads with `AutoModelForCausalLM`. Its input is BOS (if the tokenizer has one), the problem, `after_problem`, then
each stripped step with its `tag`, joined by `separator`. Encode each piece alone.
{readout} `{card_file}` holds:

```json
{card}
```

## Training and validation

```json
{report}
```
"""
_MEANINGS = {
    "prm": "It scores each step. With Monte-Carlo labels, a score estimates whether the solution so far can still "
    "reach the right answer, not whether the step is logically right.",
    "orm": "It scores a whole solution, at its last tag, by how likely its final answer is to be right.",
    "outcomes": "It scores each step, but has learnt from outcomes alone.",
}


def _readme(card: Card, base: str | Path, settings: RewardTraining, report: RewardModelReport) -> str:
    """Returns the README.md of the model's folder, in the form of a model card on the hub."""
    readout = settings.trained_encoding.new_readout()
    return _README.format(
        kind=card.kind,
        title="Process" if card.kind == "prm" else "Outcome",
        base=Path(base).name if Path(base).is_dir() else base,
        meaning=_MEANINGS["outcomes" if readout.learns_from_outcomes else card.kind],
        readout=readout.description,
        card_file=CARD_FILE,
        card=card.model_dump_json(indent=2, exclude_none=True),
        report=json.dumps({"settings": settings.model_dump(exclude={"encoding"}), **report}, indent=2),
    )
