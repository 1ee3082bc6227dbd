"""Trains a PRM or an ORM, and saves it as a reward model's folder. torch is loaded only once the input is checked."""

from __future__ import annotations

import gc
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from mshep_rl.config import RawConfig
from mshep_rl.data import write_text
from mshep_rl.models import Model, context_length, load_model
from mshep_rl.records import Solution
from mshep_rl.runtime.files import follow_umask, locked, naming_a_full_disk
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.scoring.card import CARD_FILE, Card
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.forward import Batch, collate
from mshep_rl.scoring.readouts.interface import Readout
from mshep_rl.tasks import PLACEHOLDER, Task
from mshep_rl.training.checkpoints import check_new_or_unfinished, remove_checkpoints
from mshep_rl.training.examples import Examples, shared_examples
from mshep_rl.training.preparation import Example, Preparation, curriculum
from mshep_rl.training.reports import FitReport, RewardModelReport
from mshep_rl.training.settings import OrmTraining, RewardTraining, reward_training
from mshep_rl.training.zero import load_for_training, own_device

if TYPE_CHECKING:
    from torch import Tensor


def train_new_reward_model(
    base: str | Path, solutions: Iterable[Solution], task: Task | None, kind: str, keys: RawConfig, seed: int, out: Path
) -> RewardModelReport:
    """Trains a reward model into a folder that the user names, as `mshep train-rm` and `mshep_rl.train_rm` do.

    It validates `keys` as the settings for `kind`, and refuses an `out` that is in use or holds anything else.
    """
    settings = reward_training(kind, keys)
    out = out.expanduser()
    check_new_or_unfinished(out)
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
    from mshep_rl.training.validation import validate

    def load_base() -> Model:
        return load_model(base, device=own_device(), cpu_dtype=settings.cpu_dtype)[0]

    encoding = settings.trained_encoding
    model, tokenizer = load_for_training(base, settings)
    prompt = (task or Task()).render(PLACEHOLDER, tokenizer)
    encoder = Encoder(encoding, tokenizer)
    readout = encoding.new_readout()
    readout.begin_training(model, load_base)

    preparation = Preparation(solutions, task, settings)
    limit = settings.length_limit(context_length(model.config))
    with shared_examples(partial(preparation.examples, encoder, limit)) as examples:
        fit_report = _fit(model, readout, encoder, examples, settings, seed, out)
    report: RewardModelReport = {**fit_report, **preparation.counts, "validation": None}
    if not is_first_rank():
        return report

    assert preparation.task
    card = Card(kind=settings.kind, encoding=encoding, step_rule=preparation.task.step_rule, prompt=prompt)
    with naming_a_full_disk(out):
        tokenizer.save_pretrained(out)
        readout.save(out, tokenizer)
        follow_umask(out)
        del model, readout  # Validation loads the saved weights, and needs this memory.
        gc.collect()
        saved = card.model_copy(update={"weights": str(out)})
        report["validation"] = validate(saved, preparation.held_out, preparation.task, settings, warn=warn)
        write_text(out / "README.md", [_readme(card, base, settings, report)])
        card.save(out)  # This comes last, since it is what makes the folder a reward model.
    remove_checkpoints(out)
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
    from mshep_rl.training.fit import fit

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
    return fit(model, examples, collate_batch, loss, settings, seed, out, order)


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
}


def _readme(card: Card, base: str | Path, settings: RewardTraining, report: RewardModelReport) -> str:
    """Returns the README.md of the model's folder, in the form of a model card on the hub."""
    readout = settings.trained_encoding.new_readout()
    return _README.format(
        kind=card.kind,
        title="Process" if card.kind == "prm" else "Outcome",
        base=Path(base).name if Path(base).is_dir() else base,
        meaning=readout.meaning or _MEANINGS[card.kind],
        readout=readout.description,
        card_file=CARD_FILE,
        card=card.model_dump_json(indent=2, exclude_none=True),
        report=json.dumps({"settings": settings.model_dump(exclude={"encoding"}), **report}, indent=2),
    )
