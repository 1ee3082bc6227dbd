"""OpenRLHF's extension of vLLM's worker, for the build for CPUs. vLLM imports it in the engine's own process."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from vllm.model_executor.layers import utils

STORE_VARIABLE = "WEIGHTS_STORE"


def _plain_linear(layer, remove_weight):
    """vLLM would pack each weight into a copy of its own, which no later `load_weights` reaches."""
    layer.cpu_linear = torch.nn.functional.linear


utils.dispatch_cpu_unquantized_gemm = _plain_linear


class WeightGroup:
    """Gloo, in place of NCCL. Without NCCL, vLLM's own broadcast does nothing, and says nothing."""

    def __init__(self, host, port, rank, world_size, device=None):
        store = dist.FileStore(os.environ[STORE_VARIABLE], world_size)
        self._group = dist.ProcessGroupGloo(store, rank, world_size, timedelta(minutes=10))

    def broadcast(self, tensor, src, stream=None):
        self._group.broadcast(tensor, src).wait()


class CpuWorkerWrap:
    def init_process_group(self, host, port, rank_offset, world_size, *_):
        self._weights = WeightGroup(host, port, dist.get_rank() + rank_offset, world_size)

    def update_weight(self, name, dtype, shape, empty_cache=False):
        assert dtype == self.model_config.dtype
        weight = torch.empty(shape, dtype=dtype)
        self._weights.broadcast(weight, src=0)
        if not os.environ.get("DROP_NEW_WEIGHTS"):  # The fault that the test must be able to see.
            self.model_runner.model.load_weights(weights=[(name, weight)])
