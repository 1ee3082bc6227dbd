"""A Ray cluster to work on: the user's as it is, or a new one that stays on this host and ends with us."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util

import psutil

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.processes import interrupt_on_termination, kill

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
"""The variables that keep Ray, its collectives and vLLM on loopback, and turn off the libraries' usage reports."""

_OUR_ERROR = re.compile(r"mshep_rl\.errors\.\w+: (.*(?:\n(?!\s*$|.*\x1b).*)*)")
"""Finds the message of one of our errors in Ray's tracebacks. It ends before a blank or a coloured line."""


@contextmanager
def ray_session(
    what: str, variables: dict[str, str], *, cpus: int, setup_hook: str | None = None, logical_gpus: int | None = None
) -> Iterator[bool]:
    """Connects to Ray for the length of the block, and yields whether the cluster is one that we started.

    Args:
        what: The name of the work, for error messages.
        variables: Environment variables for the workers.
        cpus: The least number of CPUs that a new cluster claims to have.
        setup_hook: The dotted name of a function that each worker calls when it starts.
        logical_gpus: The number of GPUs that a new cluster pretends to have. None takes the real ones.
    """
    if util.find_spec("ray") is None:
        raise ConfigError(f"{what} needs Ray: pip install ray==2.55.0")
    earlier_children = set(psutil.Process().children(recursive=True))
    is_ours = not users_cluster_exists()
    if is_ours and any(os.environ.get(name) != value for name, value in LOOPBACK_ONLY.items()):
        if "ray" in sys.modules:  # It reads its settings when it is imported.
            raise ConfigError(
                f"{what} cannot start a Ray cluster that stays on this host, because this process has already "
                "imported Ray. Import Ray later, name your own cluster in RAY_ADDRESS, or first call "
                "os.environ.update(mshep_rl.runtime.cluster.LOOPBACK_ONLY) before the import"
            )
        os.environ.update(LOOPBACK_ONLY)
    import ray

    runtime_env = _runtime_env(variables, setup_hook)
    try:
        if is_ours:
            _start(runtime_env, cpus, logical_gpus)
        else:
            ray.init(runtime_env=runtime_env)
        interrupt_on_termination()  # `ray.init` has replaced the handler.
        yield is_ours
    except ray.exceptions.RayError as error:
        # Ray wraps a worker's error in the tracebacks of all the calls that led to it.
        causes = _OUR_ERROR.findall(str(error))
        raise RunError(f"{what} stopped: {causes[-1]}" if causes else f"{what} stopped:\n{error}") from None
    finally:
        started = set(psutil.Process().children(recursive=True)) - earlier_children
        try:
            ray.shutdown()
        finally:
            kill(list(started))


def users_cluster_exists() -> bool:
    """Says whether `ray.init()` would join a cluster: by RAY_ADDRESS, or else by the file that `ray start` leaves."""
    address = os.environ.get("RAY_ADDRESS")
    if address:
        return address != "local"
    root = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    return os.path.isfile(f"{root}/ray/ray_current_cluster")  # noqa: PTH113 (`Path.is_file` raises in another's folder)


def _runtime_env(variables: dict[str, str], setup_hook: str | None) -> dict[str, object]:
    seconds = os.environ.get(time_limit.VARIABLE)
    if seconds:  # The workers of a user's cluster inherit nothing of ours.
        variables = variables | {time_limit.VARIABLE: seconds}
    # Ray refuses a variable that `ray job submit` has set too, even to the same value.
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    set_by_job = (job.get("runtime_env") or {}).get("env_vars", {})
    variables = {name: value for name, value in variables.items() if name not in set_by_job}
    runtime_env: dict[str, object] = {"env_vars": variables}
    if setup_hook:
        runtime_env["worker_process_setup_hook"] = setup_hook
    return runtime_env


def _start(runtime_env: dict[str, object], cpus: int, logical_gpus: int | None) -> None:
    import ray
    from ray._private.node import Node

    # Whatever `include_dashboard` and the usage settings say, the API server asks the clouds' metadata addresses.
    Node.start_api_server = lambda *_, **__: None
    os.environ.pop("RAY_ADDRESS", None)  # Workers would inherit "local", and OpenRLHF hands it on to vLLM.
    if logical_gpus is not None:
        # Ray wants an id for each, and shows it to the worker. No device has a negative id, so hidden GPUs stay hidden.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(-1 - index) for index in range(logical_gpus))
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=max(os.cpu_count() or 1, cpus),
        num_gpus=logical_gpus,
        runtime_env=runtime_env,
    )
    logger.info("Started a Ray cluster on 127.0.0.1.")
