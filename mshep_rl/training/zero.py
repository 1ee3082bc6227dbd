"""DeepSpeed ZeRO under transformers' Trainer."""

import os
import sys
from importlib import util
from pathlib import Path

from mshep_rl.config import RawConfig
from mshep_rl.errors import ConfigError
from mshep_rl.models import Model, Tokenizer, check_weights, load_model
from mshep_rl.runtime.machine import has_gpu
from mshep_rl.runtime.processes import ranks
from mshep_rl.training.settings import Training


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
    config = deepspeed_config(settings.zero_stage, gpu) | {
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


def deepspeed_config(stage: int, gpu: bool) -> RawConfig:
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
