"""Makes a resumed run go on as an unbroken one would: from one whole checkpoint, and with its random numbers."""

import logging
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mshep_rl.data import write_text

if TYPE_CHECKING:
    import torch
    from openrlhf.trainer.ppo_trainer import BasePPOTrainer
    from openrlhf.trainer.ray.vllm_engine import RolloutRayActor
    from ray.actor import ActorHandle

logger = logging.getLogger(__name__)

_CHECKPOINT_NAME = re.compile(r"(?:best_)?global_step(\d+)")
_WRITTEN_LAST = "metric.json"

RandomStates = dict[str, list[object]]
"""The state of each process's random numbers, for the engine, the actor and the critic."""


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
    return (checkpoint / _WRITTEN_LAST).is_file()


def _latest(model: Path) -> str | None:
    if not (model / "latest").is_file():
        return None
    return (model / "latest").read_text().strip() or None


def _set_aside(folder: Path, root: Path) -> None:
    target = root / "unfinished" / "-".join(folder.relative_to(root).parts)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)


def random_states(trainer: "BasePPOTrainer") -> RandomStates:
    """Returns where the CPU adapter's engine and each rank stand in their random numbers.

    OpenRLHF seeds them when they start, so a resumed run would draw its first iteration's numbers again.
    """
    import ray

    return {
        name: ray.get([process.__ray_call__.remote(source.read) for process in source.processes])
        for name, source in _random_sources(trainer).items()
    }


def restore_random_states(trainer: "BasePPOTrainer", states: RandomStates) -> None:
    """Gives each process its saved state back. A model that now has another number of ranks is left as it is."""
    import ray

    for name, source in _random_sources(trainer).items():
        if len(source.processes) == len(states[name]):
            pairs = zip(source.processes, states[name], strict=True)
            ray.get([process.__ray_call__.remote(source.write, state) for process, state in pairs])


class _RandomSource(NamedTuple):
    """Some Ray actors, and the functions that run inside one to read and to write its random state."""

    processes: list["ActorHandle"]
    read: Callable[[Any], object]
    write: Callable[[Any, Any], None]


def _random_sources(trainer: "BasePPOTrainer") -> dict[str, _RandomSource]:
    critics = trainer.critic_model_group._actor_handlers if trainer.critic_model_group else []
    return {
        "engine": _RandomSource(trainer.vllm_engines, _read_engine, _write_engine),
        "actor": _RandomSource(trainer.actor_model_group._actor_handlers, _read_rank, _write_rank),
        "critic": _RandomSource(critics, _read_rank, _write_rank),
    }


def _read_engine(engine: "RolloutRayActor") -> int:
    return int(engine.llm.seeds_drawn)


def _write_engine(engine: "RolloutRayActor", seeds_drawn: int) -> None:
    engine.llm.draw_seeds(seeds_drawn - engine.llm.seeds_drawn)


def _read_rank(_: object) -> "torch.Tensor":
    import torch

    return torch.get_rng_state()


def _write_rank(_: object, state: "torch.Tensor") -> None:
    import torch

    torch.set_rng_state(state.clone())
