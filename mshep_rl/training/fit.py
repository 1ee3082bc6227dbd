"""Runs transformers' Trainer with our settings, progress and checkpoints, in one process or in each of torchrun's.

A stage imports this module before it runs, so torch and transformers are imported only inside its functions.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from mshep_rl.config import RawConfig, changes
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data import write_json
from mshep_rl.data.files import model_digest
from mshep_rl.errors import ConfigError, DataError, RunError
from mshep_rl.models import Model, Tokenizer, check_weights, load_model, uses_bfloat16
from mshep_rl.runtime import progress
from mshep_rl.runtime.files import follow_umask, naming_a_full_disk
from mshep_rl.runtime.machine import has_gpu
from mshep_rl.runtime.processes import is_first_rank, ranks
from mshep_rl.training.examples import Example, Examples
from mshep_rl.training.settings import Training

if TYPE_CHECKING:
    from accelerate import Accelerator
    from torch import Tensor
    from transformers import Trainer, TrainerControl, TrainerState, TrainingArguments

Batch = TypeVar("Batch")
"""A dict of tensors, which Trainer moves to the model's device."""

CHECKPOINTS = ".checkpoints"
"""The subfolder that holds an unfinished training's checkpoints. The caller of `fit` removes it when all is saved."""
_WHOLE = "whole"
"""The file that marks a checkpoint which every rank has finished writing."""
_LOSS_POINTS = 10


class FitReport(TypedDict):
    examples: int
    examples_seen: int
    """The distinct examples that were in at least one batch."""
    steps: int
    loss: list[float]
    """The mean loss over each tenth of the training."""


def fit(
    model: Model,
    examples: Examples[Example],
    collate: Callable[[list[Example]], Batch],
    loss: Callable[[Model, Batch], Tensor],
    settings: Training,
    seed: int,
    out: Path,
    order: Callable[[int], Sequence[int]] | None = None,
    lengths: Sequence[int] | None = None,
) -> FitReport:
    """Trains `model`, and saves it in `out`. It resumes from a checkpoint there, if there is one.

    `loss` is a mean over the examples of one forward pass. `order`, given how many examples the whole run takes,
    returns their indices, in place of shuffled epochs. Given the examples' `lengths`, a micro-batch is cut into passes
    with little padding. Each counts by its share of the examples, so the gradient stays the same.
    """
    from transformers.integrations.deepspeed import unset_hf_deepspeed_config

    if not examples:
        raise DataError("there is nothing to train on")
    inputs = {"model": model_digest(model.name_or_path or "new"), "data": examples.digest}
    checkpoints = _Checkpoints(out, settings.identity | {"seed": seed, "ranks": ranks()} | inputs)
    steps = settings.steps_for(len(examples))
    draws = steps * settings.batch_size
    arguments = _arguments(settings, steps, seed, checkpoints.folder)
    indices: Sequence[int] = range(len(examples))
    examples_seen = min(len(examples), draws)
    if order is not None:
        indices = order(draws)
        arguments.train_sampling_strategy = "sequential"
        examples_seen = len(set(indices))
    trained = _with_lora(model, settings.lora_rank, seed) if settings.lora_rank else model

    def load(own: list[int]) -> Batch:
        return collate([examples[index] for index in own])

    trainer = _new_trainer(
        load, loss, lengths, checkpoints, model=trained, args=arguments, data_collator=list, train_dataset=indices
    )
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


def _new_trainer(
    load: Callable[[list[int]], Batch],
    loss: Callable[[Model, Batch], Tensor],
    lengths: Sequence[int] | None,
    checkpoints: _Checkpoints,
    **parts: object,
) -> Trainer:
    """Returns a Trainer that prints nothing, minimises our loss, and stops if that is not finite.

    Its dataset holds the examples' indices, which `load` turns into the batch of one pass.
    """
    import torch
    import transformers

    class LossTrainer(transformers.Trainer):
        def training_step(self, model: Model, indices: list[int], *_: object) -> Tensor:
            passes = _passes(indices, lengths, self.accelerator) if lengths else [indices]
            ends_update = self.accelerator.sync_gradients
            losses = []
            for own in passes:
                is_last = own is passes[-1]
                # This flag tells DeepSpeed to step after a backward pass. DDP goes by `no_sync`.
                self.accelerator.sync_gradients = ends_update and is_last
                with nullcontext() if is_last or self.is_deepspeed_enabled else self.accelerator.no_sync(model):
                    losses.append(super().training_step(model, {"batch": load(own), "share": len(own) / len(indices)}))
            return torch.stack(losses).sum()

        def compute_loss(self, model: Model, inputs: dict[str, Any], *_: object, **__: object) -> Tensor:
            with self.accelerator.autocast():
                value: Tensor = loss(model, inputs["batch"]) * inputs["share"]
            if not value.isfinite():
                raise RunError(f"the loss is {value.item()} at step {self.state.global_step + 1}: try a lower lr")
            return value

    class ProgressAndCheckpoints(transformers.TrainerCallback):
        def on_step_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
            if state.global_step >= state.max_steps:  # The model itself is saved next.
                control.should_save = False
            progress.report("training steps", state.global_step, state.max_steps)

        def on_save(self, args: object, state: TrainerState, control: object, **_: object) -> None:
            trainer.accelerator.wait_for_everyone()
            if is_first_rank():
                checkpoints.keep_only(state.global_step)

    trainer: Trainer = LossTrainer(**parts, callbacks=[ProgressAndCheckpoints()])
    trainer.model_accepts_loss_kwargs = False  # So that Trainer averages the losses that it accumulates.
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _passes(indices: list[int], lengths: Sequence[int], accelerator: Accelerator) -> list[list[int]]:
    """Cuts a micro-batch into passes of similar lengths. Every rank gets as many, or ZeRO would wait for ever."""
    import torch

    from mshep_rl.models.packing import by_length

    passes = [[indices[row] for row in group] for group in by_length([lengths[index] for index in indices])]
    needed = int(accelerator.gather(torch.tensor([len(passes)], device=accelerator.device)).max())
    while len(passes) < needed:  # All ranks have as many examples. Without its shortest one, a pass pads no more.
        passes.append([max(passes, key=len).pop()])
    return passes


def _arguments(settings: Training, steps: int, seed: int, folder: Path) -> TrainingArguments:
    import torch
    from transformers import TrainingArguments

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
        deepspeed=_deepspeed_config(settings.zero_stage, gpu) if settings.zero_stage else None,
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
    from transformers import set_seed

    set_seed(seed)
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))


class _Checkpoints:
    """The checkpoints inside the folder `out`. Those of a training with another `identity` are refused."""

    def __init__(self, out: Path, identity: RawConfig) -> None:
        self.folder = out / CHECKPOINTS
        self._file = self.folder / "settings.json"
        self._identity = json.loads(json.dumps(identity))  # Tuples become lists, as they are in the file.
        if not self.latest():
            return
        saved = upgrade(json.loads(self._file.read_bytes()), self._identity)
        changed = changes(saved, self._identity)
        if changed:
            raise ConfigError(f"{out} was begun with other settings: {changed}. Delete it, or choose another --out")

    def latest(self) -> Path | None:
        """Returns the newest checkpoint. One that was being written when the run ended does not count."""
        whole = [mark.parent for mark in self.folder.glob(f"checkpoint-*/{_WHOLE}")]
        return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)

    def keep_only(self, step: int) -> None:
        """Marks this step's checkpoint as whole, and deletes the others. Every rank must have written its part."""
        write_json(self._file, self._identity)
        newest = self.folder / f"checkpoint-{step}"
        (newest / _WHOLE).touch()
        for older in set(self.folder.glob("checkpoint-*")) - {newest}:
            shutil.rmtree(older)
        follow_umask(self.folder)


# DeepSpeed ZeRO


def load_for_training(name: str | Path, settings: Training) -> tuple[Model, Tokenizer]:
    """Returns the model and its tokenizer. Under ZeRO-3, a rank loads only its own shard of each weight.

    transformers does that only while it sees a DeepSpeed config. Without one, every rank holds all weights in float32.
    """
    import torch
    from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

    if not settings.zero_stage:
        return load_model(name, training=True)
    check_weights(name)
    gpu = torch.cuda.is_available()
    micro_batch, passes = settings.passes(ranks())
    # There is no Trainer yet to fill in the values that are "auto".
    config = _deepspeed_config(settings.zero_stage, gpu) | {
        "train_batch_size": settings.batch_size,
        "train_micro_batch_size_per_gpu": micro_batch,
        "gradient_accumulation_steps": passes,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": gpu},
    }
    if gpu:
        torch.cuda.set_device(own_device())
    visible_config = HfDeepSpeedConfig(config)  # transformers holds only a weak reference to it.
    try:
        # On a GPU, DeepSpeed rounds the weights to bfloat16 before it makes its own copy in float32.
        return load_model(name, training=True, cpu_dtype="bfloat16" if gpu else None)
    finally:
        unset_hf_deepspeed_config()
        del visible_config


def _deepspeed_config(stage: int, gpu: bool) -> RawConfig:
    """Returns the config that Trainer gives to DeepSpeed. With no GPU, it also sets DeepSpeed up to run on CPUs."""
    if util.find_spec("deepspeed") is None:
        raise ConfigError("zero_stage needs DeepSpeed: pip install deepspeed==0.19.6")
    if "RANK" not in os.environ:
        raise ConfigError("zero_stage shards over ranks, so start the command with torchrun")
    zero = {"stage": stage, "stage3_gather_16bit_weights_on_model_save": True}
    if not gpu:
        _run_on_cpus()
        zero |= {"reduce_bucket_size": 10**7, "allgather_bucket_size": 10**7}  # The default is 2 GB a rank.
    return {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "bf16": {"enabled": "auto"},
        "zero_optimization": zero,
    }


def own_device() -> str:
    """Returns the device on which this rank trains."""
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if has_gpu() else "cpu"


def _run_on_cpus() -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed
    from accelerate import DistributedType, PartialState

    # DeepSpeed would compile a shared-memory all-reduce. Its `comm` package shadows the name of this module.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # type: ignore[attr-defined]
    deepspeed.init_distributed("gloo")
    # accelerate uses DeepSpeed only with `cpu=False`, and with that its `_prepare_backend` sees ranks only on GPUs.
    PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_CPU)
