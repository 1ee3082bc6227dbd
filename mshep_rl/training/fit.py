"""Runs transformers' Trainer with our settings and progress."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from mshep_rl import progress
from mshep_rl.errors import DataError, RunError
from mshep_rl.training.settings import Training

logger = logging.getLogger(__name__)

Batch = dict[str, torch.Tensor]
LOSS_POINTS = 10


class _Progress(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        progress.report("training steps", state.global_step, state.max_steps)


def fit(
    model: Any,
    examples: Sequence[Any],
    collate: Callable[[list[Any]], Batch],
    loss: Callable[[Any, Batch], torch.Tensor],
    settings: Training,
    seed: int,
    out: Path,
) -> dict[str, Any]:
    """Trains `model`, saves it in `out`, and reports the mean loss over each tenth of the run."""
    if not examples:
        raise DataError("there is nothing to train on")

    class LossTrainer(Trainer):
        def compute_loss(self, model: Any, inputs: Batch, *_: Any, **__: Any) -> torch.Tensor:
            with self.accelerator.autocast():
                value = loss(model, inputs)
            if not value.isfinite():
                raise RunError(f"the loss is {value.item()} at step {self.state.global_step + 1}: try a lower lr")
            return value

    steps = settings.steps or math.ceil((settings.epochs or 1) * math.ceil(len(examples) / settings.batch_size))
    warmup = min(settings.warmup_steps, steps - 1)
    arguments = TrainingArguments(
        output_dir=str(out),
        max_steps=steps,
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.lr,
        adam_beta1=settings.betas[0],
        adam_beta2=settings.betas[1],
        weight_decay=settings.weight_decay,
        warmup_steps=warmup,
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={
            "num_decay_steps": min(int(settings.decay_share * steps), steps - warmup),
            "decay_type": "linear",
        },
        bf16=torch.cuda.is_available(),
        seed=seed,
        logging_steps=math.ceil(steps / LOSS_POINTS),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or Trainer wraps the model in DataParallel and multiplies the batch.
    trainer = LossTrainer(model, arguments, collate, examples, callbacks=[_Progress()])
    trainer.remove_callback(PrinterCallback)
    progress.report("training steps", 0, steps)
    trainer.train()
    model.save_pretrained(out)
    losses = [round(entry["loss"], 4) for entry in trainer.state.log_history if "loss" in entry]
    return {"examples": len(examples), "steps": steps, "loss": losses}


def count_left_out(kept: int, total: int, limit: int) -> int:
    """Over-long examples are left out whole, so that no label is cut off or shifted."""
    if kept < total:
        logger.warning("Left out %d of %d examples, which pass the model's %d tokens.", total - kept, total, limit)
    return total - kept
