"""What a process that holds a model needs in order to run with no GPU, and a cheaper forward pass for the actor."""

import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from openrlhf.models import Actor
from openrlhf.trainer.ray import ppo_actor
from openrlhf.utils import utils
from openrlhf.utils.deepspeed import deepspeed as openrlhf_strategy
from torch.distributed.device_mesh import init_device_mesh

from mshep_rl.models import unwrapped
from mshep_rl.models.packing import can_pack, logits_at
from mshep_rl.ppo.openrlhf.ranks import Strategy
from mshep_rl.ppo.openrlhf.stand_ins.weight_group import TIMEOUT, declared_gpu_id, open_store

openrlhf_forward = Actor.forward
_openrlhf_dtype = utils.convert_to_torch_dtype


class CpuStrategy(Strategy):
    """OpenRLHF's DeepSpeed strategy, on gloo."""

    def setup_distributed(self, *args: Any, **kwargs: Any) -> None:
        """Patches this process and joins its group. The actor, the critic and the reference model call this first."""
        _redirect_cuda_calls()
        allow_fp32()
        Actor.forward = packed_forward
        ppo_actor.get_physical_gpu_id = declared_gpu_id
        # OpenRLHF's `setup_distributed` asks for a mesh of "cuda" devices.
        openrlhf_strategy.init_device_mesh = lambda _, *rest, **named: init_device_mesh("cpu", *rest, **named)
        # DeepSpeed would compile a shared-memory all-reduce. Its `comm` package shadows the name of this module.
        sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # type: ignore[attr-defined]

        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = open_store("ranks", os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), rank, world_size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=TIMEOUT)
        super().setup_distributed(*args, **kwargs)


class _CpuDevice(str):
    """The name of the CPU. OpenRLHF's replay_buffer.py also formats it as f"cuda:{device}", which must parse."""

    def __format__(self, _: str) -> str:
        return "0"


def _redirect_cuda_calls() -> None:
    """Replaces the functions of `torch.cuda` that the actors in trainer/ray/ call with no check."""
    # torch._dynamo needs each to be a function of its own.
    torch.cuda.current_device = lambda: _CpuDevice("cpu")  # type: ignore[assignment,return-value]
    torch.cuda.set_device = lambda device: None
    torch.cuda.synchronize = lambda device=None: None
    torch.cuda.current_stream = lambda device=None: None  # type: ignore[assignment,return-value]


def allow_fp32() -> None:
    """Extends `convert_to_torch_dtype` (utils/utils.py), which knows only bf16 and fp16."""
    utils.convert_to_torch_dtype = lambda name: torch.float32 if name == "fp32" else _openrlhf_dtype(name)


def packed_forward(
    actor: Actor, sequences: torch.Tensor, action_mask: Any = None, attention_mask: Any = None, **options: Any
) -> Any:
    """Returns the log-probabilities of the actions, and 0 elsewhere. Any other request goes to OpenRLHF's own method.

    `Actor.forward` (models/actor.py) computes every padded token, and the whole vocabulary's logits at each. Only
    those of the responses are needed.
    """
    only_log_probs = action_mask is not None and not options.get("return_entropy")
    if not (only_log_probs and can_pack(unwrapped(actor.model)) and attention_mask[:, 0].all()):
        return openrlhf_forward(actor, sequences, action_mask, attention_mask, **options)
    rows, columns = action_mask.nonzero(as_tuple=True)
    positions = columns + sequences.shape[1] - 1 - action_mask.shape[1]  # The mask covers the last predictions.
    logits, logit_rows = logits_at(actor.model, sequences, torch.stack([rows, positions]))
    taken = (logits / actor.temperature).log_softmax(-1)[logit_rows, sequences[rows, positions + 1]]
    log_probs = taken.new_zeros(action_mask.shape).index_put((rows, columns), taken)
    # The trainer reads the model's output only for the entropy, and for a mixture of experts' loss.
    return (log_probs, None) if options.get("return_output") else log_probs
