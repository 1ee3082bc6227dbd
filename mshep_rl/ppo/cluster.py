"""Connects to the Ray cluster that OpenRLHF trains on, and checks that it has room."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.machine import check_fit
from mshep_rl.ppo.stack import CPU, Stack, installed, with_gpu
from mshep_rl.runtime import machine
from mshep_rl.runtime.cluster import ray_session

_OPENRLHF_VARIABLES = {
    "TOKENIZERS_PARALLELISM": "true",
    "NCCL_DEBUG": "WARN",
    "RAY_ENABLE_ZERO_COPY_TORCH_TENSORS": "1",
}
"""What OpenRLHF's `train` gives its workers when it starts Ray itself."""
RELEASE_S = 5
"""How long a job that has just ended may still hold its GPUs."""


@dataclass(frozen=True)
class ClusterRequest:
    """What a run asks of Ray."""

    gpus: dict[str, int] = field(default_factory=dict)
    """The GPUs that must be free, by the model that will hold them."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment of the workers."""
    setup_hook: str | None = None
    """The dotted name of a function that each worker runs first."""
    logical_gpus: bool = False
    """Whether a cluster that we start should pretend to have those GPUs."""


@contextmanager
def connected(request: ClusterRequest) -> Iterator[None]:
    """Joins the user's cluster or starts one, and refuses it if it has too few free GPUs."""
    defaults = _OPENRLHF_VARIABLES | machine.NO_TRITON_OPERATORS
    variables = {name: os.environ.get(name, default) for name, default in defaults.items()}
    gpus = sum(request.gpus.values())
    with ray_session(
        "OpenRLHF",
        variables | request.variables,
        cpus=gpus + 1,  # Each model holds one, as does the trainer.
        setup_hook=request.setup_hook,
        logical_gpus=gpus if request.logical_gpus else None,
    ) as is_ours:
        if request.gpus:
            _wait_for_room(request.gpus, is_ours)
        yield


def _wait_for_room(needed: dict[str, int], is_ours: bool) -> None:
    import ray
    from ray._private.state import available_resources_per_node

    if is_ours:
        check_fit(needed, [ray.cluster_resources()], "this machine")
        return
    retrying = Retrying(
        retry=retry_if_exception_type(ConfigError), stop=stop_after_delay(RELEASE_S), wait=wait_fixed(0.5), reraise=True
    )
    retrying(lambda: check_fit(needed, available_resources_per_node().values(), "the Ray cluster"))


def users_cluster_stack() -> Stack:
    """Asks a worker of the user's cluster what it has. The head node of a GPU cluster often has no GPU."""
    import ray

    with connected(ClusterRequest()):
        if ray.available_resources().get("GPU", 0) >= 1:
            found: Stack = ray.get(ray.remote(num_cpus=0, num_gpus=1)(installed).remote())
            return found
    # It is busy or scaled down, so go by what is installed here.
    return with_gpu() if machine.torch_cuda() else CPU
