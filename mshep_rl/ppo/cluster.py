"""Connects to the Ray cluster that OpenRLHF trains on, and serves the reward models there."""

import logging
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib import util
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.machine import check_fit
from mshep_rl.ppo.flags import RewardSettings
from mshep_rl.runtime import credentials
from mshep_rl.runtime.cluster import ray_session
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import health, served_content, token_in_the_environment
from mshep_rl.scoring.server.local import dtype_flags, served

logger = logging.getLogger(__name__)

_OPENRLHF_VARIABLES = {
    "TOKENIZERS_PARALLELISM": "true",
    "NCCL_DEBUG": "WARN",
    "RAY_ENABLE_ZERO_COPY_TORCH_TENSORS": "1",
}
"""What OpenRLHF's `train` gives its workers when it starts Ray itself."""
_LOOPBACK_HOST = re.compile(r"localhost|127\..*|::1?|0\.0\.0\.0")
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
    variables = {name: os.environ.get(name, default) for name, default in _OPENRLHF_VARIABLES.items()}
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


def users_cluster_has_cuda() -> bool:
    """Asks a worker of the user's cluster whether it sees a GPU. The head node of a GPU cluster often has none."""
    import ray

    def sees_a_gpu() -> bool:
        import torch

        return bool(torch.cuda.is_available())

    with connected(ClusterRequest()):
        if ray.available_resources().get("GPU", 0) < 1:  # It is busy or scaled down, so go by what is installed.
            return util.find_spec("vllm") is not None
        return bool(ray.get(ray.remote(num_cpus=0, num_gpus=1)(sees_a_gpu).remote()))


@contextmanager
def serving(rewards: RewardSettings) -> Iterator[Callable[[], RewardSettings]]:
    """Starts a replica of each reward model that needs a server on each reserved GPU, or one on the CPU.

    Yields a function that waits for the servers, and returns the settings with their URLs and digests.
    """
    import ray

    node_addresses = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    check_reach(rewards, node_addresses)
    one_node = len(node_addresses) == 1
    users_token = token_in_the_environment()
    token = users_token
    if not (users_token or one_node):  # These servers will listen on the network.
        token = secrets.token_hex(32)
    credentials.remember({"mshep_token": token})

    models = rewards.models_to_serve
    replicas = max(rewards.gpus, 1) if models else 0
    host_class = ray.remote(num_cpus=0, num_gpus=min(rewards.gpus, 1))(_ServerHost)
    hosts = [host_class.remote() for _ in range(replicas)]
    flags = dtype_flags(rewards.cpu_dtype)
    threads = os.environ.get("OMP_NUM_THREADS")
    on_gpu = rewards.gpus > 0
    starts = [host.start.remote(models, flags, token, threads, on_gpu=on_gpu, one_node=one_node) for host in hosts]

    def wait_for_servers() -> RewardSettings:
        urls_by_host = ray.get(starts)
        urls = {kind: _with_token(given, users_token) for kind, given in rewards.rollout.urls.items()}
        for kind, model in models.items():
            started = [host_urls[kind] for host_urls in urls_by_host]
            logger.info("Serving the %s %s at %s.", kind.upper(), model, ", ".join(started))
            urls[kind] = _with_token(started, token)
        digests = {kind: served_content(urls[kind][0]) for kind in urls}
        return replace(rewards, served=digests, rollout=replace(rewards.rollout, urls=urls))

    try:
        yield wait_for_servers
    finally:
        for host in hosts:
            ray.kill(host)


def check_reach(rewards: RewardSettings, node_addresses: set[str]) -> None:
    """Refuses a server on loopback if the cluster has other nodes, which could not reach it."""
    for url in chain(*rewards.rollout.urls.values()):
        if len(node_addresses) > 1 and _LOOPBACK_HOST.fullmatch(httpx.URL(url).host):
            raise ConfigError(
                f"the cluster's other nodes cannot reach {url}: use `mshep serve --host` and that address"
            )


def warn_of_short_contexts(rewards: RewardSettings, max_len: int) -> None:
    """Warns of each served model for which a rollout of `max_len` tokens would be too long."""
    for kind, replicas in rewards.rollout.urls.items():
        limit = health(replicas[0]).get("context_length")
        if limit and limit <= max_len and rewards.rollout.task.past_context == "error":
            logger.warning(
                "The %s reads %d tokens, step tags included, but --data.max_len allows %d. A longer one stops the run, "
                "unless the task sets past_context: window.",
                kind.upper(),
                limit,
                max_len,
            )


def _with_token(urls: Iterable[str], token: str) -> tuple[str, ...]:
    """Returns URLs that carry the token to the agents. Ray would write a variable that held it to its logs."""
    login = f"mshep:{quote(token, safe='')}".encode()
    carriers = []
    for url in map(httpx.URL, urls):
        if token and not url.userinfo:
            url = url.copy_with(userinfo=login)
        carriers.append(credentials.Unprintable(url))
    return tuple(carriers)


class _ServerHost:
    """A Ray actor that runs `mshep serve`, so that Ray counts the servers' GPU and ends them with the job."""

    def start(
        self, models: dict[Kind, str], flags: list[str], token: str, threads: str | None, on_gpu: bool, one_node: bool
    ) -> dict[Kind, str]:
        """Starts a server for each model, and returns their URLs."""
        import ray

        if not on_gpu:
            os.environ.update(cpu_server_variables(threads))
        elif os.environ.get("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"):  # OpenRLHF's docs suggest setting it.
            os.environ["CUDA_VISIBLE_DEVICES"] = str(ray.get_gpu_ids()[0])
        host = "127.0.0.1" if one_node else ray.util.get_node_ip_address()
        logs = Path(tempfile.mkdtemp(prefix="mshep-serve-"))
        self._servers = ExitStack()
        return {
            kind: self._servers.enter_context(served(model, logs / f"{kind}.log", host, flags=flags, token=token))
            for kind, model in models.items()
        }


def cpu_server_variables(threads: str | None) -> dict[str, str]:
    """Returns the environment of a server on the CPU, with the user's number of threads or else one for each core.

    Ray would give one thread to an actor that reserves no CPU.
    """
    return {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads or str(len(os.sched_getaffinity(0)))}
