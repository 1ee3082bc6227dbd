"""Joins the user's Ray cluster as it is, or starts one that stays on this host and ends with us."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.processes import interrupt_on_termination, kill

logger = logging.getLogger(__name__)

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps the node's address at 127.0.0.1.
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # Or `datasets` reports each local file that it loads.
}
# What stock `train` gives its workers when it starts Ray itself.
_STOCK_VARIABLES = {"TOKENIZERS_PARALLELISM": "true", "NCCL_DEBUG": "WARN", "RAY_ENABLE_ZERO_COPY_TORCH_TENSORS": "1"}


def gpus_needed(flags: dict[str, Any]) -> dict[str, int]:
    """What stock `train` will wait for, without end, by holder."""

    def of(model: str) -> int:
        return int(flags[f"{model}.num_nodes"] * flags[f"{model}.num_gpus_per_node"])

    together = flags["train.colocate_all"]
    has_critic = flags["algo.advantage.estimator"] == "gae"
    has_reward = not (flags["train.agent_func_path"] or flags["reward.remote_url"])
    engines = (flags["vllm.num_engines"] or 0) * flags["vllm.tensor_parallel_size"]
    needed = {
        "actor": of("actor"),
        "ref": of("ref") * (flags["algo.kl.init_coef"] > 0 and not (together or flags["train.colocate_actor_ref"])),
        "critic": of("critic") * (has_critic and (flags["train.colocate_critic_reward"] or not together)),
        "reward": of("reward")
        * (has_reward and not (together or (has_critic and flags["train.colocate_critic_reward"]))),
        "vllm": engines * (flags["train.async_enable"] or not together),
    }
    return {holder: count for holder, count in needed.items() if count}


@contextmanager
def connected(
    needed: dict[str, int], variables: dict[str, str], *, setup_hook: str | None = None, logical_gpus: bool = False
) -> Iterator[None]:
    """Holds a Ray connection whose workers get `variables` and run `setup_hook`.

    Ray must not have been imported yet, because it reads its settings on import.
    """
    before = set(psutil.Process().children(recursive=True))
    ours = not _users_cluster_exists()
    if ours:
        assert "ray" not in sys.modules
        os.environ.update(LOOPBACK_ONLY)
    import ray

    stock = {name: os.environ.get(name, default) for name, default in _STOCK_VARIABLES.items()}
    runtime_env: dict[str, Any] = {"env_vars": stock | variables}
    if setup_hook:
        runtime_env["worker_process_setup_hook"] = setup_hook
    try:
        if ours:
            _start(runtime_env, needed, logical_gpus)
        else:
            ray.init(runtime_env=runtime_env)
        interrupt_on_termination()  # `ray.init` has replaced the handler.
        yield
    except ray.exceptions.RayError as error:
        raise RunError(f"OpenRLHF stopped:\n{error}") from None
    finally:
        started = set(psutil.Process().children(recursive=True)) - before
        try:
            ray.shutdown()
        finally:
            kill(list(started))


def _users_cluster_exists() -> bool:
    """As `ray.init()` decides: by RAY_ADDRESS, or else by the file that `ray start` leaves."""
    if address := os.environ.get("RAY_ADDRESS"):
        return address != "local"
    root = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    return os.path.isfile(f"{root}/ray/ray_current_cluster")  # noqa: PTH113


def _start(runtime_env: dict[str, Any], needed: dict[str, int], logical_gpus: bool) -> None:
    import ray
    from ray._private.node import Node

    # Whatever `include_dashboard` and the usage settings say, this process asks the clouds' metadata addresses.
    Node.start_api_server = lambda *_, **__: None
    total = sum(needed.values())
    os.environ.pop("RAY_ADDRESS", None)  # Workers would inherit "local", and OpenRLHF hands it on to vLLM.
    if logical_gpus:
        # Ray wants an id for each, and shows it to the worker. No device has a negative id, so hidden GPUs stay hidden.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(-1 - index) for index in range(total))
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=max(os.cpu_count() or 1, total + 1),  # Each model holds a CPU, as does the trainer.
        num_gpus=total if logical_gpus else None,
        runtime_env=runtime_env,
    )
    logger.info("Started a Ray cluster on 127.0.0.1.")
    if (available := int(ray.cluster_resources().get("GPU", 0))) < total:
        shares = " + ".join(f"{count} ({holder})" for holder, count in needed.items())
        raise ConfigError(f"these flags need {shares} = {total} GPUs, and this machine has {available}")
