"""`mshep serve`."""

import ipaddress
import logging
import resource
import socket
from typing import Annotated

import typer

from mshep_rl.cli.arguments import BatchTokens, CpuDtypeFlag, Dtype, KindFlag, ScorerName, Weights
from mshep_rl.config import MOST_PROCESSES
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.client import TOKEN_VARIABLE, is_url, token_in_the_environment
from mshep_rl.scoring.loading import describe_scorer, load_scorer
from mshep_rl.tasks import PLACEHOLDER, load_task

logger = logging.getLogger(__name__)


def serve(
    model: ScorerName,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help=f"Beyond loopback, it needs a token in {TOKEN_VARIABLE}.")] = "127.0.0.1",
    replicas: Annotated[int, typer.Option(min=1, max=MOST_PROCESSES, help="Copies of the model, one a GPU.")] = 1,
    batch_tokens: BatchTokens = None,
    queue: Annotated[int, typer.Option(min=1, help="Solutions that may wait. Past it, the answer is 503.")] = 32_768,
    weights: Weights = None,
    prompt: Annotated[
        str | None,
        typer.Option(help="For stock OpenRLHF: the policy's whole prompt around {problem}, if not the model's own."),
    ] = None,
    cpu_dtype: CpuDtypeFlag = Dtype.float32,
    kind: KindFlag = None,
    task: Annotated[
        str | None, typer.Option(help="For stock OpenRLHF: cut responses by this task's step rule.")
    ] = None,
) -> None:
    """Serve a scorer: POST /score, POST /get_reward, GET /health, GET /metrics.

    Example: mshep serve runs/lab/prm --port 8000
    """
    if prompt is not None and prompt.count(PLACEHOLDER) != 1:
        raise ConfigError(f"--prompt must hold {PLACEHOLDER} exactly once")
    token, address = token_in_the_environment(), _address_of(host)
    if not token and not ipaddress.ip_address(address).is_loopback:
        raise ConfigError(
            f"--host {host} lets other machines in, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 32`, here and for each client"
        )
    loaded = load_task(task) if task else None
    card = describe_scorer(model, kind.value if kind else None, weights)
    card.check(model, card.kind, loaded.step_rule if loaded else None)
    from mshep_rl.scoring.server.listening import BACKLOG, listen
    from mshep_rl.scoring.server.app import create_app

    devices = _devices(replicas) if isinstance(card, Card) and not is_url(model) else ["cpu"] * replicas
    models = [
        load_scorer(
            model, card.kind, weights=weights, batch_tokens=batch_tokens, device=device, cpu_dtype=cpu_dtype.value
        )
        for device in devices
    ]
    # A rollout batch arrives as thousands of connections, each of which is an open file.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 2**20),) * 2)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms for an ACK.
    logger.info("Serving the %s in %s at http://%s:%d", card.kind.upper(), model, host, port)
    logger.info(
        "Stock OpenRLHF takes one reward at the end from /get_reward. Step rewards need mshep_rl.train_ppo_ray."
    )
    listen(create_app(models, prompt, token, queue, loaded.split if loaded else None), listener)


def _address_of(host: str) -> str:
    """Returns the IP address that the server will listen on. As for a socket, an empty host is every address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return str(socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"--host {host} is no address, and no name of one ({error})") from None


def _devices(replicas: int) -> list[str]:
    import torch

    if 0 < (gpus := torch.cuda.device_count()) < replicas:
        raise ConfigError(f"--replicas {replicas} takes a GPU for each, and there are {gpus}")
    return [f"cuda:{k}" if gpus else "cpu" for k in range(replicas)]
