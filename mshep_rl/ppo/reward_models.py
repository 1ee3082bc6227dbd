"""Checks the reward models that the launcher was given, and serves those given by folder or name on the cluster."""

import logging
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import httpx

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.ppo.flags import Rewards, is_served_by_us
from mshep_rl.runtime import credentials
from mshep_rl.scoring.card import Description, Kind, load_card
from mshep_rl.scoring.client import base_url, health, is_url, served_card, served_content, token_in_the_environment
from mshep_rl.scoring.loading import check_files, describe_scorer, score_kind
from mshep_rl.scoring.local_server import dtype_flags, served

logger = logging.getLogger(__name__)


def check(rewards: Rewards) -> Rewards:
    """Refuses a model that is out of reach, of the wrong kind or trained on other steps. Adds the URLs known now."""
    models, urls, found = _with_remote_url(rewards), {}, Refusals()
    for kind, model in models.items():
        with found.gathering():
            if kind in rewards.rollout.functions:
                _check_card(describe_scorer(model, kind), model, kind, rewards)
            elif is_url(model):
                urls[kind] = tuple(map(base_url, model.split(",")))
                for url in urls[kind]:
                    _check_card(served_card(url), url, kind, rewards)
                if len({served_content(url) for url in urls[kind]}) > 1:
                    raise ConfigError(f"{model} serve different scorers, so they cannot be replicas of one")
            elif is_served_by_us(model):
                card = load_card(model)
                _check_card(card, model, kind, rewards)
                check_files(card)
                if (path := Path(model).expanduser()).exists():
                    models[kind] = str(path.resolve())  # A worker may have another working folder.
    found.raise_all()
    return replace(rewards, models=models, rollout=replace(rewards.rollout, urls=urls))


def _check_card(card: Description, name: str, kind: Kind, rewards: Rewards) -> None:
    card.check(name, kind, rewards.rollout.task.step_rule)
    if kind == "prm":
        try:
            rewards.resolved.shaping.check_scores(score_kind(name))
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None


def _with_remote_url(rewards: Rewards) -> dict[Kind, str]:
    by_kind: dict[Kind, list[str]] = {}
    for url in rewards.remote_url.split(",") if rewards.remote_url else ():
        by_kind.setdefault(served_card(url).kind, []).append(url)
    for kind in by_kind:
        if kind in rewards.models:
            raise ConfigError(f"--mshep.{kind} and --reward.remote_url both give a {kind.upper()}: keep one")
    for kind in rewards.kinds:
        if by_kind and kind not in {*rewards.models, *by_kind}:
            raise ConfigError(f"the shaping config needs --mshep.{kind}: --reward.remote_url serves the other kind")
    for kind in by_kind.keys() - set(rewards.kinds):
        logger.warning(
            "The %s at --reward.remote_url is not used: the shaping config gives it no weight.", kind.upper()
        )
    return rewards.models | {kind: ",".join(by_kind[kind]) for kind in rewards.kinds if kind in by_kind}


def check_reach(rewards: Rewards, addresses: set[str]) -> None:
    """A server that answers the driver on loopback is out of the other nodes' reach."""
    for url in chain(*rewards.rollout.urls.values()) if len(addresses) > 1 else ():
        if re.fullmatch(r"localhost|127\..*|::1?|0\.0\.0\.0", httpx.URL(url).host):
            raise ConfigError(
                f"the cluster's other nodes cannot reach {url}: use `mshep serve --host` and that address"
            )


def warn_of_short_contexts(rewards: Rewards, max_len: int) -> None:
    for kind, (url, *_) in rewards.rollout.urls.items():
        if (
            (limit := health(url).get("context_length"))
            and limit <= max_len
            and rewards.rollout.task.past_context == "error"
        ):
            logger.warning(
                "The %s reads %d tokens, step tags included, but --data.max_len allows %d. A longer one stops the run, "
                "unless the task sets past_context: window.",
                *(kind.upper(), limit, max_len),
            )


def to_serve(rewards: Rewards) -> dict[Kind, str]:
    return {kind: model for kind, model in rewards.models.items() if is_served_by_us(model)}


@contextmanager
def serving(rewards: Rewards) -> Iterator[Callable[[], Rewards]]:
    """Starts a replica of each model on each reserved GPU. Yields a function that waits, and adds their URLs."""
    import ray

    addresses = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    check_reach(rewards, addresses)
    models, gpus = to_serve(rewards), min(rewards.gpus, 1)
    actor = ray.remote(num_cpus=0, num_gpus=gpus)(_Host)
    hosts = [actor.remote() for _ in range(max(rewards.gpus, 1) if models else 0)]
    flags = dtype_flags(rewards.cpu_dtype)
    threads = os.environ.get("OMP_NUM_THREADS")
    alone, users_token = len(addresses) == 1, token_in_the_environment()
    token = users_token if users_token or alone else secrets.token_hex(32)
    credentials.remember({"mshep_token": token})
    starts = [host.start.remote(models, flags, bool(gpus), alone, threads, token) for host in hosts]

    def ready() -> Rewards:
        replicas = ray.get(starts)
        urls = {kind: _with_token(given, users_token) for kind, given in rewards.rollout.urls.items()}
        for kind, model in models.items():
            own = [replica[kind] for replica in replicas]
            logger.info("Serving the %s %s at %s.", kind.upper(), model, ", ".join(own))
            urls[kind] = _with_token(own, token)
        contents = {kind: served_content(own[0]) for kind, own in urls.items()}
        return replace(rewards, served=contents, rollout=replace(rewards.rollout, urls=urls))

    try:
        yield ready
    finally:
        for host in hosts:
            ray.kill(host)


def _with_token(urls: Iterable[str], token: str) -> tuple[str, ...]:
    """Returns URLs that carry the token to the agents. Ray would write a variable that held it to its logs."""
    found = []
    for url in map(httpx.URL, urls):
        login = f"mshep:{quote(token, safe='')}".encode()
        with_login = url.copy_with(userinfo=login) if token and not url.userinfo else url
        found.append(credentials.Unprintable(with_login))
    return tuple(found)


def cpu_server_variables(threads: str | None) -> dict[str, str]:
    """Ray gives one thread to an actor that reserves no CPU. The server gets the user's number, or else every core."""
    return {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads or str(len(os.sched_getaffinity(0)))}


class _Host:
    """A Ray actor that holds one GPU. Its servers end when it does."""

    def start(
        self, models: dict[Kind, str], flags: list[str], on_gpu: bool, alone: bool, threads: str | None, token: str
    ) -> dict[Kind, str]:
        import ray

        if not on_gpu:
            os.environ.update(cpu_server_variables(threads))
        elif os.environ.get("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"):  # OpenRLHF's docs suggest setting it.
            os.environ["CUDA_VISIBLE_DEVICES"] = str(ray.get_gpu_ids()[0])
        host = "127.0.0.1" if alone else ray.util.get_node_ip_address()
        logs = Path(tempfile.mkdtemp(prefix="mshep-serve-"))
        self._servers = ExitStack()
        return {
            kind: self._servers.enter_context(served(model, logs / f"{kind}.log", host, flags=flags, token=token))
            for kind, model in models.items()
        }
