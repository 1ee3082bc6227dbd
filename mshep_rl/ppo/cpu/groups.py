"""Process groups over gloo, in place of NCCL."""

import socket
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(minutes=30)


def open_store(host: str, port: int, rank: int, world_size: int) -> dist.TCPStore:
    """A rendezvous store that listens on `host` alone. Left to itself, torch listens on every interface."""
    listener = socket.create_server((host, port)).detach() if rank == 0 else None
    return dist.TCPStore(host, port, world_size, rank == 0, TIMEOUT, master_listen_fd=listener)


class WeightGroup:
    """Carries new weights from the actor to the engines."""

    def __init__(self, host: str, port: int, rank: int, world_size: int) -> None:
        self._group = dist.ProcessGroupGloo(open_store(host, port, rank, world_size), rank, world_size, TIMEOUT)

    def broadcast(self, tensor: torch.Tensor, src: int, stream: object = None) -> None:
        self._group.broadcast(tensor, src).wait()
