"""The process group that carries new weights to our engines, in place of the NCCL group that vLLM would make.

Every Ray worker imports this module, so it loads torch only inside its functions.
"""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

TIMEOUT = timedelta(minutes=30)


class WeightGroup:
    """A group of the actor's first rank and the engines. It sends over gloo, from host memory to host memory."""

    def __init__(self, host: str, port: int, rank: int, world_size: int) -> None:
        import torch.distributed as dist

        store = open_store("weights", host, port, rank, world_size)
        self._group: Any = dist.ProcessGroupGloo(store, rank, world_size, TIMEOUT)

    def broadcast(self, tensor: "torch.Tensor", src: int, stream: object = None) -> None:
        """Sends the tensor from rank `src`, where it may be on a GPU. The other ranks give one in host memory."""
        self._group.broadcast(tensor.cpu(), src).wait()


def open_store(group: str, host: str, port: int, rank: int, world_size: int) -> "torch.distributed.Store":
    """Returns the store in which a group's members meet.

    On loopback it is a file: torch's TCP store listens on every interface, and asks DNS for its clients' names.
    """
    import ray
    import torch.distributed as dist

    if host != "127.0.0.1":
        return dist.TCPStore(host, port, world_size, is_master=rank == 0, timeout=TIMEOUT)
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    job = ray.get_runtime_context().get_job_id()
    store = dist.FileStore(str(session / f"{group}-{job}-{port}"), world_size)
    store.set_timeout(TIMEOUT)
    return store


def declared_gpu_id() -> str:
    """Returns the id of the GPU that Ray has given this process. With no real GPU, it stands in for the card's UUID."""
    import ray

    return str(ray.get_gpu_ids()[0])
