"""OpenRLHF's DeepSpeed strategy, mended for a run that resumes under `--ds.enable_sleep`."""

from typing import Any

from openrlhf.utils import deepspeed


class ResumingStrategy(deepspeed.DeepspeedStrategy):
    def load_ckpt(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().load_ckpt(model, *args, **kwargs)
        drop_offload_buffers(getattr(model.optimizer, "optimizer", model.optimizer))
        return loaded


def drop_offload_buffers(adam: Any) -> None:
    """DeepSpeed keeps the host's copy of each moment in Adam's state, so it is saved, and torch loads it onto the GPU.

    From then on, "offloading" would copy the moments from the GPU to the GPU (`offload_adam_states`).
    """
    for state in adam.state.values():
        for key in [key for key in state if key.endswith("_offload_buffer")]:
            del state[key]


def install() -> None:
    deepspeed.DeepspeedStrategy = ResumingStrategy  # `get_strategy` imports it by name when it is called.
