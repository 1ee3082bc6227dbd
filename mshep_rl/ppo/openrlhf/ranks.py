"""The processes that hold OpenRLHF's models, fixed for batches and updates of any size.

`RankGroup` shares a batch among the ranks. On each rank, our `ReplayBuffer` cuts that share into passes, and `Strategy`
tells DeepSpeed where an update ends.
"""

import copy
import math
from typing import Any

import ray
import torch
from deepspeed import DeepSpeedEngine
from openrlhf.cli import train_ppo_ray
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ray import launcher, ppo_actor, ppo_critic
from openrlhf.utils import deepspeed as strategies
from openrlhf.utils.deepspeed.deepspeed import DeepspeedStrategy

from mshep_rl.config import RawConfig
from mshep_rl.ppo.openrlhf.replay_buffer import Pass, ReplayBuffer, deal


def install() -> None:
    """Replaces the group and its ranks, which OpenRLHF's `train` builds by their global names."""
    train_ppo_ray.RayActorGroup = RankGroup
    train_ppo_ray.PolicyModelActor = ray.remote(num_gpus=1)(PolicyModelActor)
    train_ppo_ray.CriticModelActor = ray.remote(num_gpus=1)(CriticModelActor)


def install_strategy(strategy: type["Strategy"]) -> None:
    """Replaces OpenRLHF's strategy, which its `get_strategy` imports by name when it is called."""
    strategies.DeepspeedStrategy = strategy


class RankGroup(launcher.RayActorGroup):
    """A model's ranks, each of which makes as many calls as the others.

    OpenRLHF's `async_run_method_batch` deals out runs of equal length, which leaves the last ranks with less or none.
    Under ZeRO-3, even a forward pass then waits for ever for the ranks that do not make it.
    """

    def async_run_method_batch(self, method_name: str, **columns: list[Any]) -> list[ray.ObjectRef]:
        gpus_per_rank = self.duplicate_actors
        ranks = len(self._actor_handlers) // gpus_per_rank
        if method_name == "append":
            return list(super().async_run_method_batch(method_name, experience=deal(columns["experience"], ranks)))
        total = len(next(iter(columns.values())))
        calls = math.ceil(total / ranks)
        results = []
        for rank in range(ranks):
            rows = range(rank * calls, (rank + 1) * calls)
            # Past the end, the last micro-batch is a filler.
            inputs = ray.put({name: [column[min(row, total - 1)] for row in rows] for name, column in columns.items()})
            wanted = sum(row < total for row in rows)
            for gpu in self._actor_handlers[rank * gpus_per_rank : (rank + 1) * gpus_per_rank]:
                results.append(gpu.__ray_call__.remote(_execute, method_name, inputs, calls, wanted))
        return results


def _execute(
    rank: launcher.BaseModelActor, method_name: str, inputs: dict[str, list[object]], calls: int, wanted: int
) -> list[object]:
    """Makes the calls on a rank, and leaves out the fillers' results."""
    return list(rank.execute_batch(method_name, inputs, 0, calls)[:wanted])


class PolicyModelActor(ppo_actor.PolicyModelActor.__ray_actor_class__):
    """One rank of the actor."""

    def init_model_from_pretrained(self, *args: Any, **kwargs: Any) -> None:
        ppo_actor.ActorPPOTrainer = _ActorTrainer  # The base builds it by this global name.
        super().init_model_from_pretrained(*args, **kwargs)


class CriticModelActor(ppo_critic.CriticModelActor.__ray_actor_class__):
    """One rank of the critic."""

    def init_model_from_pretrained(self, *args: Any, **kwargs: Any) -> None:
        ppo_critic.CriticPPOTrainer = _CriticTrainer  # The base builds it by this global name.
        super().init_model_from_pretrained(*args, **kwargs)


class _ReplayBufferMixin:
    """Gives a rank's trainer our buffer.

    Only on the dynamic path of `ppo_train` does the buffer say where an update ends, so fixed batches take it too.
    """

    def __init__(self, strategy: "Strategy", *args: Any, **kwargs: Any) -> None:
        super().__init__(strategy, *args, **kwargs)  # type: ignore[call-arg]
        self.replay_buffer = ReplayBuffer(strategy)
        self.args = copy.copy(strategy.args)
        self.args.train = copy.copy(strategy.args.train)
        self.args.train.dynamic_batch_enable = True


class _ActorTrainer(_ReplayBufferMixin, ppo_actor.ActorPPOTrainer):
    def training_step(self, experience: Experience, kl_ctl: float, step: int, _: None = None) -> dict[str, object]:
        this_pass = self.replay_buffer.passes[step]
        self.strategy.begin_pass(self.actor.model, this_pass)
        status = dict(super().training_step(experience, kl_ctl, step, this_pass.loss_batch_info))
        if not this_pass.rollouts:  # These two weigh the pass in the logged means.
            status |= {"num_samples": 0.0, "num_action_tokens": 0.0}
        return status


class _CriticTrainer(_ReplayBufferMixin, ppo_critic.CriticPPOTrainer):
    def training_step(self, experience: Experience, step: int, _: None = None) -> dict[str, object]:
        this_pass = self.replay_buffer.passes[step]
        self.strategy.begin_pass(self.critic, this_pass)
        return dict(super().training_step(experience, step, this_pass.loss_batch_info))


class Strategy(DeepspeedStrategy):
    """OpenRLHF's DeepSpeed strategy, fixed for updates of any size, and for resuming under `--ds.enable_sleep`."""

    def setup_distributed(self, *args: Any, **kwargs: Any) -> None:
        super().setup_distributed(*args, **kwargs)
        # The replay buffer says where each update ends, so neither DeepSpeed nor the moving average counts passes.
        self.use_dynamic_batch = True
        self.accumulated_gradient = 1

    def begin_pass(self, engine: DeepSpeedEngine, this_pass: Pass) -> None:
        """Tells DeepSpeed whether more gradients will follow.

        With dynamic batches, OpenRLHF's `get_ds_train_config` sets the accumulation to 1. DeepSpeed then takes each
        pass for an update's only one, and under ZeRO-1 and 2 its gradient overwrites those before it.
        """
        engine.set_gradient_accumulation_boundary(this_pass.ends_update)
        self._passes_in_update = this_pass.passes_in_update

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        super().backward(loss / self._passes_in_update, *args, **kwargs)

    def get_ds_eval_config(self, *args: Any, **kwargs: Any) -> RawConfig:
        # OpenRLHF gives a frozen model `--train.batch_size` too, and DeepSpeed asserts that its ranks can share that.
        config: RawConfig = super().get_ds_eval_config(*args, **kwargs)
        del config["train_batch_size"]
        return config

    def load_ckpt(self, model: DeepSpeedEngine, *args: Any, **kwargs: Any) -> object:
        loaded = super().load_ckpt(model, *args, **kwargs)
        drop_offload_buffers(getattr(model.optimizer, "optimizer", model.optimizer))
        return loaded


def drop_offload_buffers(adam: torch.optim.Optimizer) -> None:
    """Removes the host's copies of the moments from Adam's state, once a checkpoint has been loaded.

    DeepSpeed's `offload_adam_states` keeps them there, so they are saved, and torch loads them onto the GPU. From then
    on, "offloading" would copy the moments from the GPU to the GPU.
    """
    for state in adam.state.values():
        for key in [key for key in state if key.endswith("_offload_buffer")]:
            del state[key]
