"""OpenRLHF's DeepSpeed strategy, for a process that holds a model and has no GPU."""

import os
import sys
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from openrlhf.utils import utils
from openrlhf.utils.deepspeed import deepspeed as stock
from torch.distributed.device_mesh import init_device_mesh

from mshep_rl.ppo.openrlhf.cpu import actor
from mshep_rl.ppo.openrlhf.cpu.groups import TIMEOUT, open_store
from mshep_rl.ppo.openrlhf.strategy import Strategy


class _CpuDevice(str):
    """`tensor.to(device)` needs "cpu", but replay_buffer.py formats f"cuda:{device}", which must parse."""

    def __format__(self, _: str) -> str:
        return "0"


class CpuStrategy(Strategy):
    def setup_distributed(self, *args: Any, **kwargs: Any) -> None:
        """The actor, critic and reference model each call this first, in their own process."""
        _redirect_cuda_calls()
        _allow_fp32()
        actor.install()
        # `setup_distributed` asks for a mesh of "cuda" devices.
        stock.init_device_mesh = lambda _, *rest, **named: init_device_mesh("cpu", *rest, **named)
        # DeepSpeed would compile a shared-memory all-reduce. Its `comm` package shadows the name of this module.
        sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # type: ignore[attr-defined]
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = open_store("ranks", os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), rank, world_size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=TIMEOUT)
        super().setup_distributed(*args, **kwargs)

    def get_ds_train_config(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        config: dict[str, Any] = super().get_ds_train_config(*args, **kwargs)
        if "optimizer" in config:
            # DeepSpeed's own Adam needs a compiler. Unfused, torch's copies all the weights several times a step.
            config["optimizer"]["params"] |= {"torch_adam": True, "fused": True}
        return config


def _redirect_cuda_calls() -> None:
    """The actors in trainer/ray/ call these with no check. torch._dynamo needs each to be a function of its own."""
    torch.cuda.current_device = lambda: _CpuDevice("cpu")  # type: ignore[assignment,return-value]
    torch.cuda.set_device = lambda device: None
    torch.cuda.synchronize = lambda device=None: None
    torch.cuda.current_stream = lambda device=None: None  # type: ignore[assignment,return-value]


def _allow_fp32() -> None:
    """`convert_to_torch_dtype` in utils/utils.py knows only bf16 and fp16."""

    def convert(stock_convert: Any, name: str) -> Any:
        return torch.float32 if name == "fp32" else stock_convert(name)

    utils.convert_to_torch_dtype = partial(convert, utils.convert_to_torch_dtype)
