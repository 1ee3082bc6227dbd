"""Trains a PRM or an ORM."""

import gc
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from scipy.special import expit

from mshep_rl.models import load_model
from mshep_rl.records import Solution
from mshep_rl.runtime.disk import naming_a_full_disk
from mshep_rl.runtime.permissions import follow_umask
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.scoring import beta, implicit
from mshep_rl.scoring.card import Card, Kind
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.heads import collate, label_logits
from mshep_rl.scoring.likelihood import likelihood_logits, step_tokens
from mshep_rl.scoring.model import RewardModel
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.tasks import PLACEHOLDER, Task
from mshep_rl.training import validation
from mshep_rl.training.checkpoints import remove_checkpoints
from mshep_rl.training.curriculum import curriculum
from mshep_rl.training.examples import Examples, shared_examples
from mshep_rl.training.fit import Batch, fit, length_limit
from mshep_rl.training.model_card import write_model_card
from mshep_rl.training.preparation import Example, Preparation, Settings, targets_of
from mshep_rl.training.settings import OrmTraining, PrmTraining
from mshep_rl.training.targets import outcome
from mshep_rl.training.zero import load_for_training, own_device

logger = logging.getLogger(__name__)

NEUTRAL = "="
CAUTION = 0.5


def reward_model_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The paper's L_PRM and L_ORM: cross-entropy, summed over the supervised steps. Both are (S, labels)."""
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")


def train_reward_model(
    base: str | Path,
    solutions: Iterable[Solution],
    task: Task | None,
    settings: Settings,
    seed: int,
    out: Path,
    *,
    warn: bool = True,
) -> dict[str, Any]:
    """Starts from the language model `base`, and saves a reward model's folder in `out`. Interrupted, it resumes.

    Of several ranks on one machine, only the first reads `solutions`. With no `task`, their step rule is guessed.
    `warn` says whether a model that stays at chance is warned of.
    """
    encoding = settings.encoding
    if isinstance(settings, PrmTraining) and settings.labels == "three":
        encoding = encoding.model_copy(update={"neutral": encoding.neutral or NEUTRAL})
    model, tokenizer = load_for_training(base, settings)
    if isinstance(settings, PrmTraining) and settings.labels == "beta":
        encoding = encoding.model_copy(update={"caution": CAUTION if encoding.caution is None else encoding.caution})
        model.concentration = beta.Concentration(model)
    prompt, encode = (task or Task()).render(PLACEHOLDER, tokenizer), Encoder(encoding, tokenizer)
    reference = load_model(base, device=own_device(), cpu_dtype=settings.cpu_dtype)[0] if settings.is_implicit else None
    prepared = Preparation(solutions, task, settings)
    with shared_examples(partial(prepared.examples, encode, length_limit(model, settings))) as examples:
        report: dict[str, Any] = _train(model, reference, encode, examples, settings, seed, out) | prepared.counts
    del model
    if is_first_rank():
        assert prepared.task
        kind: Kind = "prm" if isinstance(settings, PrmTraining) else "orm"
        card = Card(kind=kind, encoding=encoding, step_rule=prepared.task.step_rule, prompt=prompt)
        with naming_a_full_disk(out):
            tokenizer.save_pretrained(out)
            if reference:
                for part in (reference, tokenizer):
                    part.save_pretrained(out / implicit.REFERENCE_FOLDER)
                follow_umask(out)
            del reference
            gc.collect()
            saved = card.model_copy(update={"weights": str(out)})
            report["validation"] = _validate(saved, prepared.held_out, prepared.task, settings, warn)
            write_model_card(out, card, base, settings, report)
            card.save(out)  # Last, since this is what makes the folder a reward model.
        remove_checkpoints(out)
    return report


def _train(
    model: Any, reference: Any, encode: Encoder, examples: Examples[Example], settings: Settings, seed: int, out: Path
) -> dict[str, Any]:
    lengths, steps, by_problem = [], 0, defaultdict(list)
    for index, example in enumerate(examples):
        lengths.append(len(example.encoded.ids))
        steps += len(example.targets)
        by_problem[example.problem].append(index)
    head, usual_steps = model.get_output_embeddings(), steps / max(len(examples), 1)
    concentration = getattr(model, "concentration", None)

    def loss(wrapped: Any, batch: Batch) -> torch.Tensor:
        if settings.is_implicit:
            factor = settings.encoding.beta
            scores = implicit.step_scores(wrapped, reference, factor, batch["input_ids"], batch["step_tokens"])
            return implicit.loss(scores, batch["places"][0], batch["targets"][:, 0])
        if settings.encoding.readout == "likelihood":
            logits = likelihood_logits(wrapped, batch["input_ids"], batch["step_tokens"])
        else:
            logits = label_logits(wrapped, head, batch["input_ids"], batch["places"], encode.label_ids, concentration)
        summed = (reward_model_loss if concentration is None else beta.loss)(logits, batch["targets"].float())
        # A constant divisor gives every step one weight, however the batch is split among passes and ranks.
        return summed / (len(batch["input_ids"]) * usual_steps)

    order, share = None, settings.curriculum_share if isinstance(settings, OrmTraining) else 0.0
    if share or settings.by_problem:
        order = partial(curriculum, list(by_problem.values()), lengths.__getitem__, share, seed)
        if share and not settings.steps:  # The short problems come before the epochs, and take nothing from them.
            settings = settings.model_copy(update={"epochs": (settings.epochs or 1) / (1 - share)})
    return fit(model, examples, collate_examples, loss, settings, seed, out, order)


def collate_examples(examples: list[Example]) -> Batch:
    targets = torch.tensor([target for row in examples for target in row.targets])
    rows = [row.encoded for row in examples]
    batch = collate(rows) | {"targets": targets}
    if rows[0].starts:  # The readout `labels` records none.
        batch["step_tokens"] = step_tokens(rows)
    return batch


def _validate(
    card: Card, solutions: Sequence[Solution], task: Task, settings: Settings, warn: bool
) -> dict[str, Any] | None:
    """With the weights as they were saved, on the steps that training would have supervised."""
    pairs, candidates = [], []
    if solutions:
        model = RewardModel(card, cpu_dtype=settings.cpu_dtype)
        solutions = model.score_solutions(solutions, "validation", skip_too_long=True)
    for row in solutions:
        if card.is_implicit and row.step_scores:
            row = row.model_copy(update={"score": float(expit(sum(row.step_scores)))})
        if not settings.needs_step_labels and row.score is not None:
            pairs += [(row.score, bool(row.correct))] * row.copies
            candidates.append((row, row.score))
        elif settings.needs_step_labels and row.step_scores and row.labels:
            pairs += [(row.step_scores[step], row.labels[step]) for step in targets_of(row, settings)] * row.copies
            graded = row.model_copy(update={"correct": outcome(row, task)})
            candidates.append((graded, solution_score(row.step_scores, card.pooling)))
    if not pairs:
        logger.info("No problem was held out, so there are no validation figures.")
    return validation.report(pairs, candidates, warn) if pairs else None
