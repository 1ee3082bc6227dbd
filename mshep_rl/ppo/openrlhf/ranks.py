"""OpenRLHF's actor and critic ranks, given our replay buffer, and the group that shares a batch among any ranks."""

import copy
import math
from typing import Any

import ray
from openrlhf.cli import train_ppo_ray
from openrlhf.trainer.ray import launcher, ppo_actor, ppo_critic

from mshep_rl.ppo.openrlhf.replay_buffer import Pass, ReplayBuffer, deal


class _FollowsTheBuffer:
    """Only on stock's dynamic path does the buffer say where an update ends, so fixed batches take that path too."""

    def __init__(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(strategy, *args, **kwargs)  # type: ignore[call-arg]
        self.replay_buffer = ReplayBuffer(strategy)
        self.args = copy.copy(strategy.args)
        self.args.train = copy.copy(strategy.args.train)
        self.args.train.dynamic_batch_enable = True


class ActorTrainer(_FollowsTheBuffer, ppo_actor.ActorPPOTrainer):
    def training_step(self, experience: Any, kl_ctl: float, step: int, _: None = None) -> dict[str, Any]:
        this: Pass = self.replay_buffer.passes[step]
        self.strategy.begin_pass(self.actor.model, this.passes_in_update, this.ends_update)
        status: dict[str, Any] = super().training_step(experience, kl_ctl, step, this.loss_batch_info)
        if not this.rollouts:  # These two weigh the pass in the logged means.
            status |= {"num_samples": 0.0, "num_action_tokens": 0.0}
        return status


class CriticTrainer(_FollowsTheBuffer, ppo_critic.CriticPPOTrainer):
    def training_step(self, experience: Any, step: int, _: None = None) -> dict[str, Any]:
        this: Pass = self.replay_buffer.passes[step]
        self.strategy.begin_pass(self.critic, this.passes_in_update, this.ends_update)
        return dict(super().training_step(experience, step, this.loss_batch_info))


class PolicyModelActor(ppo_actor.PolicyModelActor.__ray_actor_class__):
    def init_model_from_pretrained(self, *args: Any, **kwargs: Any) -> None:
        ppo_actor.ActorPPOTrainer = ActorTrainer  # The base builds it by this global name.
        super().init_model_from_pretrained(*args, **kwargs)


class CriticModelActor(ppo_critic.CriticModelActor.__ray_actor_class__):
    def init_model_from_pretrained(self, *args: Any, **kwargs: Any) -> None:
        ppo_critic.CriticPPOTrainer = CriticTrainer  # The base builds it by this global name.
        super().init_model_from_pretrained(*args, **kwargs)


class RankGroup(launcher.RayActorGroup):
    """Stock's `async_run_method_batch` deals out runs of equal length, which leaves the last ranks with less or none.

    Under ZeRO-3, even a forward pass then waits for ever for the ranks that do not make it.
    """

    def async_run_method_batch(self, method_name: str, **columns: list[Any]) -> list[Any]:
        ranks = len(self._actor_handlers) // self.duplicate_actors
        if method_name == "append":
            return list(super().async_run_method_batch(method_name, experience=deal(columns["experience"], ranks)))
        total = len(next(iter(columns.values())))
        calls, results = math.ceil(total / ranks), []
        for rank in range(ranks):
            rows = range(rank * calls, (rank + 1) * calls)
            # Past the end, the last micro-batch is a filler.
            inputs = ray.put({name: [column[min(row, total - 1)] for row in rows] for name, column in columns.items()})
            wanted = sum(row < total for row in rows)
            for gpu in self._actor_handlers[rank * self.duplicate_actors : (rank + 1) * self.duplicate_actors]:
                results.append(gpu.__ray_call__.remote(_execute, method_name, inputs, calls, wanted))
        return results


def _execute(rank: Any, method_name: str, inputs: dict[str, list[Any]], calls: int, wanted: int) -> list[Any]:
    """Runs on a rank, and leaves out the fillers' results."""
    return list(rank.execute_batch(method_name, inputs, 0, calls)[:wanted])


def install() -> None:
    """Stock `train` builds each by its global name."""
    train_ppo_ray.RayActorGroup = RankGroup
    train_ppo_ray.PolicyModelActor = ray.remote(num_gpus=1)(PolicyModelActor)
    train_ppo_ray.CriticModelActor = ray.remote(num_gpus=1)(CriticModelActor)
