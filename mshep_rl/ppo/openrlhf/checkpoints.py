"""Makes a resumed run go on as an unbroken one would: from a whole checkpoint, with its rewards and random numbers."""

import logging
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import torch

from mshep_rl.config import RawConfig
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data import write_text
from mshep_rl.errors import ConfigError
from mshep_rl.ppo.flags import SavedRewards

if TYPE_CHECKING:
    from openrlhf.trainer.ppo_trainer import BasePPOTrainer

logger = logging.getLogger(__name__)

_CHECKPOINT_NAME = re.compile(r"(?:best_)?global_step(\d+)")


def select_whole_checkpoint(path: Path) -> None:
    """Points each model in `--ckpt.path` at the same whole checkpoint. The unfinished ones move to `unfinished/`.

    OpenRLHF's actor and critic each save their own, and each loads the one that its file `latest` names. After a kill
    those two can differ. A half-written checkpoint would also count as the newest, and push the last whole one out.
    """
    models = [folder for folder in (path / "_actor", path / "_critic") if folder.is_dir()]
    if not models:
        return
    checkpoints = [folder for model in models for folder in model.iterdir() if _CHECKPOINT_NAME.fullmatch(folder.name)]
    names = {checkpoint.name for checkpoint in checkpoints}
    whole = {name for name in names if all(_is_finished(model / name) for model in models)}
    latest = {_latest(model) for model in models}
    if not whole:
        if None in latest and len(names) <= 1:
            logger.warning("The first checkpoint in %s was never finished, so the run starts anew.", path)
            for model in models:
                _set_aside(model, path)
        return

    for checkpoint in checkpoints:
        if not _is_finished(checkpoint):
            _set_aside(checkpoint, path)
    if len(latest) > 1 or not latest <= whole:
        newest = max(whole, key=lambda name: int(name.rpartition("step")[2]))
        logger.warning("The last checkpoint in %s was never finished, so the run resumes from %s.", path, newest)
        for model in models:
            write_text(model / "latest", [newest])


def _is_finished(checkpoint: Path) -> bool:
    return (checkpoint / "metric.json").is_file()  # OpenRLHF writes it last.


def _latest(model: Path) -> str | None:
    if not (model / "latest").is_file():
        return None
    return (model / "latest").read_text().strip() or None


def _set_aside(folder: Path, root: Path) -> None:
    target = root / "unfinished" / "-".join(folder.relative_to(root).parts)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)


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
    others = []
    if not known_by_name.items() <= now["models"].items():
        others.append(str(known_by_name))
    if saved.get("agent_digest") != now.get("agent_digest"):  # It may have been mended after it stopped the run.
        others.append(f"another version of {now['task']['agent']}, whose rewards may differ")
    return f"The checkpoint in {path} was trained with {' and '.join(others)}." if others else None


def _reward_values(rewards: SavedRewards) -> RawConfig:
    shaping = {key: entry["value"] for key, entry in rewards["shaping"].items()}
    return shaping | rewards["task"]


def random_states(trainer: "BasePPOTrainer") -> dict[str, list[object]]:
    """Returns where the built-in engine and each rank stand in their random numbers.

    OpenRLHF seeds them when they start, so a resumed run would draw its first iteration's numbers again.
    """
    return {
        role: ray.get([process.__ray_call__.remote(_read_state, role) for process in processes])
        for role, processes in _processes(trainer).items()
    }


def restore_random_states(trainer: "BasePPOTrainer", states: dict[str, list[object]]) -> None:
    """Gives each process its saved state back. A model that now has another number of ranks is left as it is."""
    for role, processes in _processes(trainer).items():
        if len(processes) == len(states[role]):
            pairs = zip(processes, states[role], strict=True)
            ray.get([process.__ray_call__.remote(_write_state, role, state) for process, state in pairs])


def _processes(trainer: "BasePPOTrainer") -> dict[str, list[ray.actor.ActorHandle]]:
    critics = trainer.critic_model_group._actor_handlers if trainer.critic_model_group else []
    return {"engine": trainer.vllm_engines, "actor": trainer.actor_model_group._actor_handlers, "critic": critics}


def _read_state(process: Any, role: str) -> object:
    return process.llm.seeds_drawn if role == "engine" else torch.get_rng_state()


def _write_state(process: Any, role: str, state: Any) -> None:
    if role == "engine":
        process.llm.draw_seeds(state - process.llm.seeds_drawn)
    else:
        torch.set_rng_state(state.clone())
