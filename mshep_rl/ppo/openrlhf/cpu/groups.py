"""Process groups over gloo, in place of NCCL."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist

TIMEOUT = timedelta(minutes=30)


def open_store(group: str, host: str, port: int, rank: int, world_size: int) -> dist.Store:
    """Where a group's members meet.

    On loopback it is a file: torch's TCP store listens on every interface, and asks DNS for its clients' names.
    """
    if host != "127.0.0.1":
        return dist.TCPStore(host, port, world_size, rank == 0, TIMEOUT)
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    store = dist.FileStore(str(session / f"{group}-{ray.get_runtime_context().get_job_id()}-{port}"), world_size)
    store.set_timeout(TIMEOUT)
    return store


class WeightGroup:
    """Carries new weights from the actor to the engines."""

    def __init__(self, host: str, port: int, rank: int, world_size: int) -> None:
        store = open_store("weights", host, port, rank, world_size)
        self._group: Any = dist.ProcessGroupGloo(store, rank, world_size, TIMEOUT)

    def broadcast(self, tensor: torch.Tensor, src: int, stream: object = None) -> None:
        self._group.broadcast(tensor, src).wait()
