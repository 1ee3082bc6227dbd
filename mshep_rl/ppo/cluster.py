"""The Ray connection that OpenRLHF trains on, checked for room."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.placement import check_fit
from mshep_rl.runtime.cluster import ray_session

# What stock `train` gives its workers when it starts Ray itself.
_STOCK_VARIABLES = {"TOKENIZERS_PARALLELISM": "true", "NCCL_DEBUG": "WARN", "RAY_ENABLE_ZERO_COPY_TORCH_TENSORS": "1"}
RELEASE_S = 5
"""A job that has just ended may hold its GPUs for a moment more."""


def users_cluster_has_cuda() -> bool:
    """For a driver that sees no GPU: the head node of a GPU cluster often has none."""
    import ray

    def sees_a_gpu() -> bool:
        import torch

        return bool(torch.cuda.is_available())

    with connected(None, {}):
        if ray.available_resources().get("GPU", 0) < 1:  # It is busy or scaled down, so go by what is installed.
            return util.find_spec("vllm") is not None
        return bool(ray.get(ray.remote(num_cpus=0, num_gpus=1)(sees_a_gpu).remote()))


@contextmanager
def connected(
    needed: dict[str, int] | None,
    variables: dict[str, str],
    *,
    setup_hook: str | None = None,
    logical_gpus: bool = False,
) -> Iterator[None]:
    """Refuses too few free GPUs."""
    variables = {name: os.environ.get(name, default) for name, default in _STOCK_VARIABLES.items()} | variables
    gpus = sum((needed or {}).values())
    cpus = gpus + 1  # Each model holds one, as does the trainer.
    with ray_session(
        "OpenRLHF", variables, cpus=cpus, setup_hook=setup_hook, logical_gpus=gpus if logical_gpus else None
    ) as ours:
        if needed:
            _wait_for_room(needed, ours)
        yield


def _wait_for_room(needed: dict[str, int], ours: bool) -> None:
    import ray
    from ray._private.state import available_resources_per_node

    if ours:
        check_fit(needed, [ray.cluster_resources()], "this machine")
        return
    retrying = Retrying(
        retry=retry_if_exception_type(ConfigError), stop=stop_after_delay(RELEASE_S), wait=wait_fixed(0.5), reraise=True
    )
    retrying(lambda: check_fit(needed, available_resources_per_node().values(), "the Ray cluster"))
