"""Runs transformers' Trainer with our settings and progress, in one process or in each of torchrun's."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Subset
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from mshep_rl.data.digests import model_digest
from mshep_rl.errors import DataError, RunError
from mshep_rl.models import context_length, uses_bfloat16
from mshep_rl.runtime import progress
from mshep_rl.runtime.disk import naming_a_full_disk
from mshep_rl.runtime.permissions import follow_umask
from mshep_rl.runtime.processes import is_first_rank, ranks
from mshep_rl.training.checkpoints import Checkpoints
from mshep_rl.training.examples import Examples
from mshep_rl.training.settings import Training
from mshep_rl.training.zero import deepspeed_config

Batch = dict[str, torch.Tensor]
LOSS_POINTS = 10


def length_limit(model: Any, settings: Training) -> int:
    return min(settings.max_length or sys.maxsize, context_length(model.config))


def fit(
    model: Any,
    examples: Examples[Any],
    collate: Callable[[list[Any]], Batch],
    loss: Callable[[Any, Batch], torch.Tensor],
    settings: Training,
    seed: int,
    out: Path,
    order: Callable[[int], Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Trains `model`, saves it in `out`, and reports the mean loss over each tenth of the run.

    `loss` is a mean over the examples of one forward pass. `order`, given how many examples the whole run takes,
    returns their indices, in place of shuffled epochs.
    """
    if not examples:
        raise DataError("there is nothing to train on")
    identity = settings.identity | {"seed": seed, "ranks": ranks()}
    checkpoints = Checkpoints(
        out, identity | {"model": model_digest(model.name_or_path or "new"), "data": examples.digest}
    )

    class LossTrainer(Trainer):
        def compute_loss(self, model: Any, inputs: Batch, *_: Any, **__: Any) -> torch.Tensor:
            with self.accelerator.autocast():
                value = loss(model, inputs)
            if not value.isfinite():
                raise RunError(f"the loss is {value.item()} at step {self.state.global_step + 1}: try a lower lr")
            return value

    class Callbacks(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save &= state.global_step < state.max_steps
            progress.report("training steps", state.global_step, state.max_steps)

        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            trainer.accelerator.wait_for_everyone()
            if is_first_rank():
                checkpoints.keep_only(state.global_step)
                follow_umask(checkpoints.folder)

    steps = settings.steps or math.ceil((settings.epochs or 1) * math.ceil(len(examples) / settings.batch_size))
    arguments = _arguments(settings, steps, seed, checkpoints.folder)
    dataset: Any = examples
    different = len(examples)
    if order is not None:
        dataset, arguments.train_sampling_strategy = Subset(dataset, order(steps * settings.batch_size)), "sequential"
        different = len(set(dataset.indices))
    trained = _with_lora(model, settings.lora_rank, seed) if settings.lora_rank else model
    trainer = LossTrainer(trained, arguments, collate, dataset, callbacks=[Callbacks()])
    trainer.model_accepts_loss_kwargs = False  # So that Trainer averages the losses that it accumulates.
    trainer.remove_callback(PrinterCallback)
    progress.report("training steps", 0, steps)
    with naming_a_full_disk(out):
        trainer.train(resume_from_checkpoint=str(latest) if (latest := checkpoints.latest()) else None)
        state = trainer.accelerator.get_state_dict(trainer.deepspeed) if settings.zero_stage == 3 else None
        if is_first_rank():
            (trained.merge_and_unload() if settings.lora_rank else model).save_pretrained(out, state_dict=state)
            follow_umask(out)
    trainer.accelerator.wait_for_everyone()
    unset_hf_deepspeed_config()  # Or ZeRO-3 would shard the next model that this process loads.
    losses = [round(entry["loss"], 4) for entry in trainer.state.log_history if "loss" in entry]
    seen = min(different, steps * settings.batch_size)
    return {"examples": len(examples), "examples_seen": seen, "steps": steps, "loss": losses}


def _arguments(settings: Training, steps: int, seed: int, folder: Path) -> Any:
    micro, passes = settings.passes(ranks())
    warmup, gpu = min(settings.warmup_steps, steps - 1), torch.cuda.is_available()
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=micro,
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
        logging_steps=math.ceil(steps / LOSS_POINTS),
        save_steps=settings.checkpoint_steps,
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or Trainer wraps the model in DataParallel and multiplies the batch.
    return arguments


def _with_lora(model: Any, rank: int, seed: int) -> Any:
    from peft import LoraConfig, get_peft_model

    set_seed(seed)
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
