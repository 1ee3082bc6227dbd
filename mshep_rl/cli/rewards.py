"""`mshep serve` and `mshep shape`."""

import json
import logging
import socket
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Card
from mshep_rl.shaping import load_shaping, step_rewards, terminal_reward

logger = logging.getLogger(__name__)


def serve(
    model: Annotated[Path, typer.Argument(help="A reward model's folder.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="The server has no authentication.")] = "127.0.0.1",
) -> None:
    """Serve a reward model: POST /score, POST /get_reward, GET /health, GET /metrics.

    Example: mshep serve runs/lab/prm --port 8000
    """
    card = Card.load(model)
    import uvicorn

    from mshep_rl.scoring.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(model), log_level="warning"))
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    logger.info("Serving the %s in %s at http://%s:%d", card.kind.upper(), model, host, port)
    logger.info(
        "Stock OpenRLHF takes one reward at the end from /get_reward. Step rewards need mshep_rl.train_ppo_ray."
    )
    server.run([listener])


def shape(
    config: Annotated[str, typer.Argument(help="A name in recipes/shaping/, or a YAML file.")],
    scores: Annotated[str, typer.Option(help="The PRM's step scores, separated by commas.")] = "",
    correct: Annotated[bool, typer.Option("--correct", help="The final answer is right.")] = False,
    no_answer: Annotated[bool, typer.Option("--no-answer", help="It was cut off, or states no answer.")] = False,
    orm_score: Annotated[float | None, typer.Option(help="The ORM's score.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a shaping config pays one response, before the KL term.

    Example: mshep shape clip --scores 0.9,0.8,0.2 --correct
    """
    shaping = load_shaping(config)
    try:
        values = [float(score) for score in scores.split(",")] if scores.strip() else []
    except ValueError:
        raise ConfigError(f"--scores {scores}: give numbers separated by commas") from None
    if correct and no_answer:
        raise ConfigError("--correct and --no-answer cannot both hold")
    rewards = step_rewards(shaping.step, values)
    terminal = terminal_reward(shaping.terminal, correct=correct, answered=not no_answer, orm_score=orm_score)
    if as_json:
        print(json.dumps({"step_rewards": rewards, "terminal_reward": terminal}))
        return
    rows = [(str(k), f"{p:.3f}", f"{r:+.3f}") for k, (p, r) in enumerate(zip(values, rewards, strict=True), 1)]
    print_table(("step", "score", "reward"), [*rows, ("terminal", "", f"{terminal:+.3f}")])
