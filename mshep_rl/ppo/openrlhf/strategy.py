"""OpenRLHF's DeepSpeed strategy, mended for updates of any size, and for resuming under `--ds.enable_sleep`."""

from typing import Any

import torch
from openrlhf.utils import deepspeed
from openrlhf.utils.deepspeed.deepspeed import DeepspeedStrategy


class Strategy(DeepspeedStrategy):
    def setup_distributed(self, *args: Any, **kwargs: Any) -> None:
        """The replay buffer says where each update ends, so neither DeepSpeed nor the moving average counts passes."""
        super().setup_distributed(*args, **kwargs)
        self.use_dynamic_batch, self.accumulated_gradient = True, 1

    def begin_pass(self, engine: Any, passes_in_update: int, ends_update: bool) -> None:
        """Tells DeepSpeed whether more gradients will follow.

        With dynamic batches, stock's `get_ds_train_config` sets the accumulation to 1. DeepSpeed then takes each pass
        for an update's only one, and under ZeRO-1 and 2 its gradient overwrites those before it.
        """
        engine.set_gradient_accumulation_boundary(ends_update)
        self._passes_in_update = passes_in_update

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        super().backward(loss / self._passes_in_update, *args, **kwargs)

    def get_ds_eval_config(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Stock gives a frozen model `--train.batch_size` too, and DeepSpeed asserts that its ranks can share that."""
        config: dict[str, Any] = super().get_ds_eval_config(*args, **kwargs)
        del config["train_batch_size"]
        return config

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
    deepspeed.DeepspeedStrategy = Strategy  # `get_strategy` imports it by name when it is called.
