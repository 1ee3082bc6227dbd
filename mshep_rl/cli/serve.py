"""`mshep serve`, which serves a scorer over HTTP."""

import logging
from typing import Annotated

import typer

from mshep_rl.cli.arguments import BatchTokens, CpuDtypeFlag, Dtype, KindFlag, ScorerName, Weights
from mshep_rl.config import MAX_PROCESSES
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.client import TOKEN_VARIABLE, is_url, token_in_the_environment
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.scoring.server.scheduler import QUEUE_ITEMS
from mshep_rl.scoring.solutions import Scoring
from mshep_rl.tasks import PLACEHOLDER, load_task

logger = logging.getLogger(__name__)


def serve(
    model: ScorerName,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help=f"Beyond loopback, it needs a token in {TOKEN_VARIABLE}.")] = "127.0.0.1",
    replicas: Annotated[int, typer.Option(min=1, max=MAX_PROCESSES, help="Copies of the model, one a GPU.")] = 1,
    batch_tokens: BatchTokens = None,
    queue: Annotated[
        int, typer.Option(min=1, help="Solutions that may wait. Past it, the answer is 503.")
    ] = QUEUE_ITEMS,
    weights: Weights = None,
    prompt: Annotated[
        str | None,
        typer.Option(help="For /get_reward: the policy's whole prompt around {problem}, if not the model's own."),
    ] = None,
    cpu_dtype: CpuDtypeFlag = Dtype.float32,
    kind: KindFlag = None,
    task: Annotated[str | None, typer.Option(help="For /get_reward: cut responses by this task's step rule.")] = None,
    asleep: Annotated[bool, typer.Option("--asleep", help="Stay off the GPU until the first request.")] = False,
) -> None:
    """Serve a scorer: POST /score, POST /get_reward, GET /health, GET /metrics.

    Example: mshep serve runs/lab/prm --port 8000
    """
    from mshep_rl.scoring.server.app import RewardServer, address_for, open_listener

    if prompt is not None and prompt.count(PLACEHOLDER) != 1:
        raise ConfigError(f"--prompt must hold {PLACEHOLDER} exactly once")
    token = token_in_the_environment()
    address = address_for(host, token)
    loaded_task = load_task(task) if task else None
    card = Scoring(model, kind.value if kind else None, loaded_task, weights).checked_card()
    scorers: list[LoadedScorer]
    if isinstance(card, Card) and not is_url(model):
        from mshep_rl.scoring.model import RewardModel

        scorers = [RewardModel(card, batch_tokens, device, cpu_dtype.value, asleep) for device in _devices(replicas)]
    else:
        scorers = [load_scorer(model, card.kind) for _ in range(replicas)]
    listener = open_listener(address, port)
    logger.info("Serving the %s in %s at http://%s:%d", card.kind.upper(), model, host, port)
    logger.info(
        "Unmodified OpenRLHF takes one reward at the end from /get_reward. Step rewards need mshep_rl.train_ppo_ray."
    )
    split = card.fitted(loaded_task).split if loaded_task else None
    RewardServer(scorers, prompt=prompt, token=token, queue=queue, split=split).run(listener)


def _devices(replicas: int) -> list[str]:
    """Returns a device for each replica of a model: a GPU of its own, or the CPU if there are no GPUs."""
    import torch

    gpus = torch.cuda.device_count()
    if not gpus:
        return ["cpu"] * replicas
    if gpus < replicas:
        raise ConfigError(f"--replicas {replicas} takes a GPU for each, and there are {gpus}")
    return [f"cuda:{index}" for index in range(replicas)]
