"""The reward servers that the launcher starts on the Ray cluster, on GPUs of their own or on the policy's."""

import logging
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.flags import RewardSettings
from mshep_rl.ppo.openrlhf.placement import SHARE, SharedGpus
from mshep_rl.runtime import credentials
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RewardClient, health, served_content, token_in_the_environment
from mshep_rl.scoring.server.local import dtype_flags, served

logger = logging.getLogger(__name__)

_LOOPBACK_HOST = re.compile(r"localhost|127\..*|::1?|0\.0\.0\.0")


@contextmanager
def serving(rewards: RewardSettings, shared: SharedGpus | None) -> Iterator[Callable[[], RewardSettings]]:
    """Starts replicas of the reward models that need a server: on the `shared` GPUs, on reserved ones, or on the CPU.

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
    hosts = _start_hosts(rewards.gpus, shared) if models else []
    flags = dtype_flags(rewards.cpu_dtype)
    if rewards.sharing == "in turns":  # vLLM starts only if its share is free, and a server may restart in training.
        flags.append("--asleep")
    threads = os.environ.get("OMP_NUM_THREADS")
    on_gpu = rewards.gpus > 0 or shared is not None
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


def _start_hosts(reserved_gpus: int, shared: SharedGpus | None) -> list[Any]:
    """Starts a `_ServerHost` for each replica, and returns Ray's handles."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    host_class = ray.remote(num_cpus=0)(_ServerHost)
    if shared:
        bundles = [PlacementGroupSchedulingStrategy(shared.group, index) for index in shared.reward_bundles]
        return [host_class.options(num_gpus=SHARE, scheduling_strategy=bundle).remote() for bundle in bundles]
    if reserved_gpus:
        return [host_class.options(num_gpus=1).remote() for _ in range(reserved_gpus)]
    return [host_class.remote()]


def sleep(rewards: RewardSettings) -> None:
    """Has the reward models that take turns with training move to host memory, and waits until they have."""
    _call_each_sleeper(RewardClient.sleep, rewards)


def wake_up(rewards: RewardSettings) -> None:
    """Has those reward models move back to their GPUs, and waits until they have."""
    _call_each_sleeper(RewardClient.wake_up, rewards)


def _call_each_sleeper(method: Callable[[RewardClient], None], rewards: RewardSettings) -> None:
    if rewards.sharing != "in turns":
        return
    settings = rewards.rollout
    with ExitStack() as stack:
        clients = [
            stack.enter_context(closing(RewardClient(url, kind, settings.retry_s)))
            for kind in rewards.models_to_serve
            for url in settings.urls[kind]
        ]
        threads = stack.enter_context(ThreadPoolExecutor(len(clients)))
        list(threads.map(method, clients))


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
