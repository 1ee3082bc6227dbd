"""What a checkpoint must hold, beyond what OpenRLHF saves, for a resumed run to go on as an unbroken one would."""

from typing import Any

import ray
import torch


def random_states(trainer: Any) -> dict[str, list[Any]]:
    """Returns where the CPU adapter's engine and each rank stand in their random numbers.

    OpenRLHF seeds them when they start, so a resumed run would draw its first iteration's numbers again.
    """
    return {
        name: ray.get([process.__ray_call__.remote(read) for process in processes])
        for name, (processes, read, _) in _sources(trainer).items()
    }


def restore_random_states(trainer: Any, states: dict[str, list[Any]]) -> None:
    """Leaves a model as it is if it now has another number of ranks."""
    for name, (processes, _, write) in _sources(trainer).items():
        if len(processes) == len(states[name]):
            pairs = zip(processes, states[name], strict=True)
            ray.get([process.__ray_call__.remote(write, state) for process, state in pairs])


def _sources(trainer: Any) -> dict[str, tuple[list[Any], Any, Any]]:
    """Returns each kind's Ray actors, with the functions that read and write their state."""
    critics = trainer.critic_model_group._actor_handlers if trainer.critic_model_group else []
    return {
        "engine": (trainer.vllm_engines, _read_engine, _write_engine),
        "actor": (trainer.actor_model_group._actor_handlers, _read_rank, _write_rank),
        "critic": (critics, _read_rank, _write_rank),
    }


def _read_engine(engine: Any) -> int:
    return int(engine.llm.seeds_drawn)


def _write_engine(engine: Any, seeds_drawn: int) -> None:
    engine.llm.draw_seeds(seeds_drawn - engine.llm.seeds_drawn)


def _read_rank(_: Any) -> torch.Tensor:
    return torch.get_rng_state()


def _write_rank(_: Any, state: torch.Tensor) -> None:
    torch.set_rng_state(state.clone())
