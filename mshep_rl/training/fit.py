"""Runs transformers' Trainer with our settings and progress, in one process or in each of torchrun's."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch.utils.data import Subset
from transformers import (
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from mshep_rl.data.digests import model_digest
from mshep_rl.errors import DataError, RunError
from mshep_rl.models import Model, uses_bfloat16
from mshep_rl.runtime import progress
from mshep_rl.runtime.files import follow_umask, naming_a_full_disk
from mshep_rl.runtime.processes import is_first_rank, ranks
from mshep_rl.training.checkpoints import Checkpoints
from mshep_rl.training.examples import Example, Examples
from mshep_rl.training.reports import FitReport
from mshep_rl.training.settings import Training
from mshep_rl.training.zero import deepspeed_config

Batch = TypeVar("Batch")
"""A dict of tensors, which Trainer moves to the model's device."""

_LOSS_POINTS = 10


def fit(
    model: Model,
    examples: Examples[Example],
    collate: Callable[[list[Example]], Batch],
    loss: Callable[[Model, Batch], torch.Tensor],
    settings: Training,
    seed: int,
    out: Path,
    order: Callable[[int], Sequence[int]] | None = None,
) -> FitReport:
    """Trains `model`, and saves it in `out`. It resumes from a checkpoint there, if there is one.

    `loss` is a mean over the examples of one forward pass. `order`, given how many examples the whole run takes,
    returns their indices, in place of shuffled epochs.
    """
    if not examples:
        raise DataError("there is nothing to train on")
    inputs = {"model": model_digest(model.name_or_path or "new"), "data": examples.digest}
    checkpoints = Checkpoints(out, settings.identity | {"seed": seed, "ranks": ranks()} | inputs)
    steps = settings.steps_for(len(examples))
    draws = steps * settings.batch_size
    arguments = _arguments(settings, steps, seed, checkpoints.folder)
    dataset: Examples[Example] | Subset[Example] = examples
    examples_seen = min(len(examples), draws)
    if order is not None:
        indices = order(draws)
        dataset = Subset(examples, indices)  # type: ignore[arg-type]
        arguments.train_sampling_strategy = "sequential"
        examples_seen = len(set(indices))
    trained = _with_lora(model, settings.lora_rank, seed) if settings.lora_rank else model
    trainer = _LossTrainer(loss, model=trained, args=arguments, data_collator=collate, train_dataset=dataset)
    trainer.add_callback(_ProgressAndCheckpoints(checkpoints, trainer.accelerator.wait_for_everyone))
    progress.report("training steps", 0, steps)
    with naming_a_full_disk(out):
        latest = checkpoints.latest()
        trainer.train(resume_from_checkpoint=str(latest) if latest else None)
        gathered = trainer.accelerator.get_state_dict(trainer.deepspeed) if settings.zero_stage == 3 else None
        if is_first_rank():
            merged = trained.merge_and_unload() if settings.lora_rank else model
            merged.save_pretrained(out, state_dict=gathered)
            follow_umask(out)
    trainer.accelerator.wait_for_everyone()
    unset_hf_deepspeed_config()  # Or ZeRO-3 would shard the next model that this process loads.
    losses = [round(entry["loss"], 4) for entry in trainer.state.log_history if "loss" in entry]
    return FitReport(examples=len(examples), examples_seen=examples_seen, steps=steps, loss=losses)


class _LossTrainer(Trainer, Generic[Batch]):
    """A Trainer that prints nothing, minimises our loss, and stops if that is not finite."""

    def __init__(self, loss: Callable[[Model, Batch], torch.Tensor], **arguments: object) -> None:
        super().__init__(**arguments)
        self._our_loss = loss
        self.model_accepts_loss_kwargs = False  # So that Trainer averages the losses that it accumulates.
        self.remove_callback(PrinterCallback)

    def compute_loss(self, model: Model, inputs: Batch, *_: object, **__: object) -> torch.Tensor:
        with self.accelerator.autocast():
            value = self._our_loss(model, inputs)
        if not value.isfinite():
            raise RunError(f"the loss is {value.item()} at step {self.state.global_step + 1}: try a lower lr")
        return value


class _ProgressAndCheckpoints(TrainerCallback):
    def __init__(self, checkpoints: Checkpoints, wait_for_all_ranks: Callable[[], None]) -> None:
        self._checkpoints = checkpoints
        self._wait_for_all_ranks = wait_for_all_ranks

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.global_step >= state.max_steps:  # The model itself is saved next.
            control.should_save = False
        progress.report("training steps", state.global_step, state.max_steps)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._wait_for_all_ranks()
        if is_first_rank():
            self._checkpoints.keep_only(state.global_step)
            follow_umask(self._checkpoints.folder)


def _arguments(settings: Training, steps: int, seed: int, folder: Path) -> TrainingArguments:
    micro_batch, passes = settings.passes(ranks())
    warmup = min(settings.warmup_steps, steps - 1)
    gpu = torch.cuda.is_available()
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=passes,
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
        bf16=gpu or (uses_bfloat16(settings.cpu_dtype) and not settings.zero_stage),  # Trainer has none under CPU ZeRO.
        use_cpu=not (gpu or settings.zero_stage),
        deepspeed=deepspeed_config(settings.zero_stage, gpu) if settings.zero_stage else None,
        gradient_checkpointing=settings.gradient_checkpointing,
        gradient_checkpointing_kwargs={"use_reentrant": False},
        ddp_find_unused_parameters=False,
        seed=seed,
        logging_steps=math.ceil(steps / _LOSS_POINTS),
        save_steps=settings.checkpoint_steps,
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or Trainer wraps the model in DataParallel and multiplies the batch.
    return arguments


def _with_lora(model: Model, rank: int, seed: int) -> Model:
    from peft import LoraConfig, get_peft_model

    set_seed(seed)
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
