"""Trains a PRM or an ORM."""

import gc
import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch

from mshep_rl.labeling import warn_if_lopsided
from mshep_rl.models import load_model
from mshep_rl.processes import is_first_rank
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.heads import collate, label_logits
from mshep_rl.scoring.likelihood import likelihood_logits, step_tokens
from mshep_rl.scoring.model import RewardModel
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.tasks import PLACEHOLDER, Task
from mshep_rl.training import validation
from mshep_rl.training.checkpoints import remove_checkpoints
from mshep_rl.training.curriculum import curriculum
from mshep_rl.training.fit import Batch, fit, length_limit
from mshep_rl.training.model_card import write_model_card
from mshep_rl.training.settings import OrmTraining, PrmTraining
from mshep_rl.training.targets import Target, outcome, outcome_targets, step_targets

logger = logging.getLogger(__name__)

Settings = PrmTraining | OrmTraining
NEUTRAL = "="


class Example(NamedTuple):
    encoded: Encoded
    targets: list[Target]
    problem: str


def reward_model_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The paper's L_PRM and L_ORM: cross-entropy, summed over the supervised steps. Both are (S, labels)."""
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")


def targets_of(solution: Solution, settings: Settings) -> dict[int, Target]:
    return (
        step_targets(solution, settings) if isinstance(settings, PrmTraining) else outcome_targets(solution, settings)
    )


def make_examples(
    solutions: Sequence[Solution], settings: Settings, encode: Encoder, limit: int
) -> tuple[list[Example], Counter[str]]:
    """Past `limit` tokens, a PRM keeps the whole steps that fit, and an ORM nothing. So no label ever shifts."""
    examples, counts = [], Counter(dict.fromkeys(("empty", "too_long", "shortened"), 0))
    for solution in solutions:
        if not (targets := targets_of(solution, settings)):
            counts["empty"] += 1
            continue
        whole = encode(solution.problem, solution.steps[: max(targets) + 1])
        steps = [step for step in targets if whole.positions[step] < limit]
        if len(steps) < len(targets) and (not steps or isinstance(settings, OrmTraining)):
            counts["too_long"] += 1
            continue
        counts["shortened"] += len(steps) < len(targets)
        positions = [whole.positions[step] for step in steps]
        ids = array("i", whole.ids[: positions[-1] + 1])  # A tenth of a list's memory.
        starts = [whole.starts[step] for step in steps] if whole.starts else []
        examples.append(Example(Encoded(ids, positions, starts), [targets[step] for step in steps], solution.problem))
    if counts["too_long"] or counts["shortened"]:
        logger.warning(
            "Of %d solutions, %d are left out and %d lose their last steps, because they pass %d tokens.",
            *(len(solutions), counts["too_long"], counts["shortened"], limit),
        )
    return examples, counts


def train_reward_model(
    base: str | Path, solutions: Sequence[Solution], task: Task, settings: Settings, seed: int, out: Path
) -> dict[str, Any]:
    """Starts from the language model `base`, and saves a reward model's folder in `out`. Interrupted, it resumes."""
    is_prm, encoding = isinstance(settings, PrmTraining), settings.encoding
    if isinstance(settings, PrmTraining) and settings.labels == "three":
        encoding = encoding.model_copy(update={"neutral": encoding.neutral or NEUTRAL})
    usable = [solution for solution in solutions if not (is_prm and solution.too_long)]
    if not is_prm:
        usable = [row.model_copy(update={"correct": outcome(row, task)}) for row in usable]
        warn_if_lopsided(usable, lambda solution: [bool(solution.correct)], "outcome labels", task)
    training, held_out = validation.split_by_problem(usable, settings.validation_share)
    for solution in held_out:  # Bad input must not wait until the training is over.
        targets_of(solution, settings)

    model, tokenizer = load_model(base, training=True)
    card = Card(
        kind="prm" if is_prm else "orm",
        encoding=encoding,
        step_rule=task.step_rule,
        prompt=task.render(PLACEHOLDER, tokenizer),
    )
    report = _train(model, Encoder(encoding, tokenizer), training, settings, seed, out)
    report["unlabelled"] = len(solutions) - len(usable)
    del model
    if is_first_rank():
        tokenizer.save_pretrained(out)
        gc.collect()
        report["validation"] = _validate(card.model_copy(update={"weights": str(out)}), held_out, task, settings)
        write_model_card(out, card, base, settings, report)
        card.save(out)  # Last, since this is what makes the folder a reward model.
        remove_checkpoints(out)
    return report


def _train(
    model: Any, encode: Encoder, solutions: Sequence[Solution], settings: Settings, seed: int, out: Path
) -> dict[str, Any]:
    examples, counts = make_examples(solutions, settings, encode, length_limit(model, settings))
    head, usual_steps = model.get_output_embeddings(), fmean([len(row.targets) for row in examples] or [1])

    def loss(wrapped: Any, batch: Batch) -> torch.Tensor:
        if encode.reads_likelihood:
            logits = likelihood_logits(wrapped, batch["input_ids"], batch["step_tokens"])
        else:
            logits = label_logits(wrapped, head, batch["input_ids"], batch["places"], encode.label_ids)
        # A constant divisor gives every step one weight, however the batch is split among passes and ranks.
        return reward_model_loss(logits, batch["targets"].float()) / (len(batch["input_ids"]) * usual_steps)

    order, share = None, settings.curriculum_share if isinstance(settings, OrmTraining) else 0.0
    if share or settings.by_problem:
        by_problem = defaultdict(list)
        for example in examples:
            by_problem[example.problem].append(example)
        order = partial(curriculum, list(by_problem.values()), lambda row: len(row.encoded.ids), share, seed)
        if share and not settings.steps:  # The short problems come before the epochs, and take nothing from them.
            settings = settings.model_copy(update={"epochs": (settings.epochs or 1) / (1 - share)})
    return fit(model, examples, collate_examples, loss, settings, seed, out, order) | counts


def collate_examples(examples: list[Example]) -> Batch:
    targets = torch.tensor([target for row in examples for target in row.targets])
    rows = [row.encoded for row in examples]
    batch = collate(rows) | {"targets": targets}
    if rows[0].starts:  # Only the readout `likelihood` records them.
        batch["step_tokens"] = step_tokens(rows)
    return batch


def _validate(card: Card, solutions: Sequence[Solution], task: Task, settings: Settings) -> dict[str, Any] | None:
    """With the weights as they were saved, on the steps that training would have supervised."""
    pairs, candidates = [], []
    if solutions:
        model = RewardModel(card, cpu_dtype=settings.cpu_dtype)
        solutions = model.score_solutions(solutions, "validation", skip_too_long=True)
    for row in solutions:
        if card.kind == "orm" and row.score is not None:
            pairs.append((row.score, bool(row.correct)))
            candidates.append((row, row.score))
        elif card.kind == "prm" and row.step_scores and row.labels:
            pairs += [(row.step_scores[step], row.labels[step]) for step in targets_of(row, settings)]
            candidates.append((row.model_copy(update={"correct": outcome(row, task)}), solution_score(row.step_scores)))
    if not pairs:
        logger.info("No problem was held out, so there are no validation figures.")
    return validation.report(pairs, candidates) if pairs else None
