"""Checks the reward models that a run was given, and the rewards that its checkpoint was trained on."""

import logging
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

import httpx

from mshep_rl.config import RawConfig
from mshep_rl.config.upgrade import upgrade
from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.ppo.plan import RewardSettings, SavedRewards, is_served_by_us
from mshep_rl.scoring.card import Description, Kind, load_card
from mshep_rl.scoring.client import base_url, health, is_url, served_card, served_content
from mshep_rl.scoring.loading import check_files, describe_scorer, score_kind

logger = logging.getLogger(__name__)

_LOOPBACK_HOST = re.compile(r"localhost|127\..*|::1?|0\.0\.0\.0")


def check_reward_models(rewards: RewardSettings) -> RewardSettings:
    """Refuses a model that is out of reach, of the wrong kind or trained on other steps.

    Returns the settings with the URLs of the servers that are already up, and with absolute paths.
    """
    models = _with_remote_url(rewards)
    urls = {}
    refusals = Refusals()
    for kind, model in models.items():
        with refusals.gathering():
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
                path = Path(model).expanduser()
                if path.exists():
                    models[kind] = str(path.resolve())  # A worker may have another working folder.
    refusals.raise_all()
    return replace(rewards, models=models, rollout=replace(rewards.rollout, urls=urls))


def _with_remote_url(rewards: RewardSettings) -> dict[Kind, str]:
    """Returns the reward models, with the servers of `--reward.remote_url` sorted in by their kind."""
    if not rewards.remote_url:
        return dict(rewards.models)
    servers: dict[Kind, list[str]] = {}
    for url in rewards.remote_url.split(","):
        servers.setdefault(served_card(url).kind, []).append(url)
    for kind in servers:
        if kind in rewards.models:
            raise ConfigError(f"--mshep.{kind} and --reward.remote_url both give a {kind.upper()}: keep one")
    for kind in rewards.kinds:
        if kind not in rewards.models and kind not in servers:
            raise ConfigError(f"the shaping config needs --mshep.{kind}: --reward.remote_url serves the other kind")
    for kind in servers.keys() - set(rewards.kinds):
        logger.warning(
            "The %s at --reward.remote_url is not used: the shaping config gives it no weight.", kind.upper()
        )
    return rewards.models | {kind: ",".join(servers[kind]) for kind in rewards.kinds if kind in servers}


def _check_card(card: Description, name: str, kind: Kind, rewards: RewardSettings) -> None:
    card.check(name, kind, rewards.rollout.task.step_rule)
    if kind == "prm":
        try:
            rewards.resolved.shaping.check_scores(score_kind(name))
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None


def check_reach(rewards: RewardSettings, node_addresses: set[str]) -> None:
    """Refuses a server on loopback if the cluster has other nodes, which could not reach it."""
    if len(node_addresses) <= 1:
        return
    for url in chain(*rewards.rollout.urls.values()):
        if _LOOPBACK_HOST.fullmatch(httpx.URL(url).host):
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


def check_resume(saved: SavedRewards | None, now: SavedRewards, path: str) -> str | None:
    """Refuses the checkpoint in `path` if it was trained on other rewards. Returns a warning if that cannot be told.

    A script that swaps one flag must not go on from the other arm's weights.
    """
    if saved is None:
        raise ConfigError(
            f"the checkpoint in {path} was not trained on --mshep rewards: give this run its own --ckpt.path"
        )
    after = _reward_values(now)
    before = upgrade(_reward_values(saved), after)
    changes = [f"{key} was {before.get(key)}" for key in before | after if before.get(key) != after.get(key)]
    if changes:
        raise ConfigError(
            f"the checkpoint in {path} was trained on other rewards ({'; '.join(changes)}): "
            "restore those, or give this run its own --ckpt.path"
        )

    saved_digests, digests = saved.get("served", {}), now.get("served", {})
    comparable = [kind for kind in digests if kind in saved_digests]
    for kind in comparable:
        if saved_digests[kind] != digests[kind]:
            raise ConfigError(
                f"the checkpoint in {path} was trained with another {kind.upper()} than is served now: "
                "restore that one, or give this run its own --ckpt.path"
            )
    # Without a digest, another name may well be the same model.
    known_by_name = {kind: name for kind, name in saved["models"].items() if kind not in comparable}
    if known_by_name.items() <= now["models"].items():
        return None
    return f"The checkpoint in {path} was trained with {known_by_name}."


def _reward_values(rewards: SavedRewards) -> RawConfig:
    shaping = {key: entry["value"] for key, entry in rewards["shaping"].items()}
    return shaping | rewards["task"]
