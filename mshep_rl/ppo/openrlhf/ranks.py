"""The processes that hold OpenRLHF's models, fixed to train on each rollout once an epoch, in batches of any size.

`RankGroup` shares a batch among the ranks. On each rank, `ReplayBuffer` cuts that share into updates and passes, and
`Strategy` tells DeepSpeed where an update ends.

OpenRLHF's own buffer drops the rollouts that do not fill a dynamic update (`num_steps` in `setup_dynamic_batch`). With
fixed batches, `ppo_train` drops those that do not fill a pass (`drop_last`), and leaves the gradient of those that do
not fill an update for the next iteration. Ranks with different numbers of passes wait for each other for ever.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine
from deepspeed.ops.adam import fused_adam
from openrlhf.cli import train_ppo_ray
from openrlhf.trainer.ppo_utils.experience import (
    Experience,
    make_experience_batch,
    remove_padding_in_sequences,
    split_experience_batch,
)
from openrlhf.trainer.ray import launcher, ppo_actor, ppo_critic
from openrlhf.utils import deepspeed as strategies
from openrlhf.utils.deepspeed.deepspeed import DeepspeedStrategy
from openrlhf.utils.seqlen_balancing import get_minimum_num_micro_batch_size, get_seqlen_balanced_partitions
from torch.utils.data import IterableDataset, RandomSampler

from mshep_rl.config import RawConfig
from mshep_rl.ppo.sizes import count_updates


@dataclass(frozen=True)
class Share:
    """One data-parallel rank's part of an iteration's rollouts."""

    rollouts: Experience | None
    """Its rollouts as one batch, or None if there are more ranks than rollouts."""
    places: range
    """Each rollout's place in the iteration, which decides its update. The ranks take the places in turn."""
    total: int
    """The number of rollouts in the iteration."""
    filler: Experience
    """The iteration's shortest rollout, for a pass that this rank makes only because another rank makes one."""


@dataclass(frozen=True)
class Pass:
    """One forward and backward pass. An update's gradient is the mean over its passes and over the ranks."""

    rollouts: list[Experience]
    """The rollouts that it trains on. A filler pass has none, and no weight."""
    passes_in_update: int
    ends_update: bool
    loss_batch_info: dict[str, int | torch.Tensor]
    """What OpenRLHF's `aggregate_loss` divides by, which makes an update's loss one mean over all its rollouts."""
    auxiliary_weight: float
    """The weight of a mixture of experts' balancing loss, which is a mean over this pass alone."""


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


def deal(experiences: list[Experience], ranks: int) -> list[Share]:
    """Returns a share for each rank. Their sizes differ by one rollout at most."""
    rollouts = [rollout for batch in experiences for rollout in _unbatched(batch)]
    filler = make_experience_batch([min(rollouts, key=_length)])
    shares = []
    start = 0
    for rank in range(ranks):
        places = range(rank, len(rollouts), ranks)
        own = rollouts[start : start + len(places)]
        batch = make_experience_batch(own) if own else None
        shares.append(Share(rollouts=batch, places=places, total=len(rollouts), filler=filler))
        start += len(places)
    return shares


class PolicyModelActor(ppo_actor.PolicyModelActor.__ray_actor_class__):
    def init_model_from_pretrained(self, *args: Any, **kwargs: Any) -> None:
        ppo_actor.ActorPPOTrainer = _ActorTrainer  # The base builds it by this global name.
        super().init_model_from_pretrained(*args, **kwargs)


class CriticModelActor(ppo_critic.CriticModelActor.__ray_actor_class__):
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


class ReplayBuffer(IterableDataset[Experience]):
    """A stand-in for `NaiveReplayBuffer` on the dynamic path of `ppo_train`, whose loader reads it once an epoch."""

    sample_batch_size = 1

    def __init__(self, strategy: DeepspeedStrategy) -> None:
        self._args = strategy.args
        self._ranks = strategy.ds_device_mesh["dp"].get_group()
        self._parallel_sizes = (self._args.ds.ring_attn_size, self._args.ds.tensor_parallel_size)
        self.clear()

    def append(self, share: Share) -> None:
        """Replaces the last share. OpenRLHF's actor keeps all that it is sent while `--critic.freezing_steps` lasts."""
        self._share: Share | None = share

    def clear(self) -> None:
        self._share = None
        self.passes: list[Pass] = []
        self.dynamic_optimizer_step: list[bool] = []
        self.dynamic_sample_loss_scale: list[float] = []

    def setup_dynamic_batch(self, strategy: DeepspeedStrategy) -> None:
        """Does nothing. OpenRLHF plans all epochs here, but each has its own order, so `__iter__` plans it."""

    def collate_fn(self, batch: list[Experience]) -> Experience:
        return batch[0]

    def __iter__(self) -> Iterator[Experience]:
        share = self._share
        assert share is not None
        self.passes = [one for update in self._updates(share) for one in self._passes(update)]
        # OpenRLHF's `training_step` reads these two.
        self.dynamic_optimizer_step = [one.ends_update for one in self.passes]
        self.dynamic_sample_loss_scale = [one.auxiliary_weight for one in self.passes]
        for one in self.passes:
            yield make_experience_batch(one.rollouts or _unbatched(share.filler))

    def _updates(self, share: Share) -> list[list[Experience]]:
        """Returns this rank's rollouts in each update. Over all ranks, the updates differ by one rollout at most."""
        rollouts = _unbatched(share.rollouts) if share.rollouts else []
        # As in OpenRLHF, dynamic batches keep their balanced order, and GPUs that share a rank keep the same one.
        if rollouts and not self._args.train.dynamic_batch_enable and self._parallel_sizes == (1, 1):
            rollouts = [rollouts[index] for index in RandomSampler(rollouts)]
        updates: list[list[Experience]] = [[] for _ in range(count_updates(share.total, self._args.train.batch_size))]
        for place, rollout in zip(share.places, rollouts, strict=True):
            updates[place * len(updates) // share.total].append(rollout)
        return updates

    def _passes(self, rollouts: list[Experience]) -> list[Pass]:
        """Returns the passes of one update. Every rank calls this at the same time, and gets as many."""
        micro_batches = self._micro_batches(rollouts)
        count = len(micro_batches)
        ranks = dist.get_world_size(self._ranks)
        actions = [int(rollout.action_mask.sum()) for rollout in rollouts]
        own = [sum(actions), sum(length > 0 for length in actions), len(rollouts)]
        tokens, responses, all_rollouts = self._over_ranks(own, dist.ReduceOp.SUM).float()
        passes = []
        for number, micro_batch in enumerate(micro_batches, 1):
            divisor = count if micro_batch else 0  # Dividing a filler's loss by infinity leaves no gradient.
            info = {"dp_size": ranks, "batch_num_tokens": tokens / divisor, "global_batch_size": responses / divisor}
            weight = len(micro_batch) * count * ranks / float(all_rollouts)
            is_last = number == count
            passes.append(Pass(micro_batch, count, ends_update=is_last, loss_batch_info=info, auxiliary_weight=weight))
        return passes

    def _micro_batches(self, rollouts: list[Experience]) -> list[list[Experience]]:
        """Cuts an update into micro-batches, and adds an empty one for each pass that only other ranks need."""
        train = self._args.train
        if train.dynamic_batch_enable:
            lengths = [_length(rollout) for rollout in rollouts]
            needed = get_minimum_num_micro_batch_size(lengths, train.max_tokens_per_gpu, *self._parallel_sizes)
            count = int(self._over_ranks([needed], dist.ReduceOp.MAX))
            micro_batches = [[rollouts[index] for index in part] for part in balanced_parts(lengths, count)]
        else:
            size = train.micro_batch_size
            micro_batches = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
            count = int(self._over_ranks([len(micro_batches)], dist.ReduceOp.MAX))
        return micro_batches + [[] for _ in range(count - len(micro_batches))]

    def _over_ranks(self, counts: list[int], operation: Any) -> torch.Tensor:
        reduced = torch.tensor(counts, device=torch.cuda.current_device())
        dist.all_reduce(reduced, op=operation, group=self._ranks)
        return reduced


def balanced_parts(lengths: list[int], count: int, equal_size: bool = False) -> list[list[int]]:
    """Returns the indices in each of `count` parts with about as many tokens, or in fewer if there are too few.

    OpenRLHF's `get_seqlen_balanced_partitions` asserts that there are enough.
    """
    if not lengths:
        return []
    return list(get_seqlen_balanced_partitions(lengths, min(count, len(lengths)), equal_size))


def _unbatched(batch: Experience) -> list[Experience]:
    return list(remove_padding_in_sequences(split_experience_batch(batch)))


def _length(rollout: Experience) -> int:
    return len(rollout.sequences)


class Strategy(DeepspeedStrategy):
    """OpenRLHF's DeepSpeed strategy, for updates of any size, torch's Adam, and resuming under `--ds.enable_sleep`."""

    def setup_distributed(self, *args: Any, **kwargs: Any) -> None:
        super().setup_distributed(*args, **kwargs)
        # The replay buffer says where each update ends, so neither DeepSpeed nor the moving average counts passes.
        self.use_dynamic_batch = True
        self.accumulated_gradient = 1
        if self.args.ds.attn_implementation == "sdpa":
            torch.backends.cuda.enable_cudnn_sdp(False)  # It builds a plan for each new shape, and most are new.
        if self.args.ds.torch_adam:
            # ZeRO-3's `offload_states` asserts this class. It moves the two moments, which torch's Adam names alike.
            fused_adam.FusedAdam = torch.optim.AdamW

    def begin_pass(self, engine: DeepSpeedEngine, this_pass: Pass) -> None:
        """Tells DeepSpeed whether more gradients will follow.

        With dynamic batches, OpenRLHF's `get_ds_train_config` sets the accumulation to 1. DeepSpeed then takes each
        pass for an update's only one, and under ZeRO-1 and 2 its gradient overwrites those before it.
        """
        engine.set_gradient_accumulation_boundary(this_pass.ends_update)
        self._passes_in_update = this_pass.passes_in_update

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        super().backward(loss / self._passes_in_update, *args, **kwargs)

    def get_ds_train_config(self, *args: Any, **kwargs: Any) -> RawConfig:
        config: RawConfig = super().get_ds_train_config(*args, **kwargs)
        if "optimizer" in config and self.args.ds.torch_adam:
            # DeepSpeed's own Adam needs a compiler. Unfused, torch's copies all the weights several times a step.
            config["optimizer"]["params"] |= {"torch_adam": True, "fused": True}
        return config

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
