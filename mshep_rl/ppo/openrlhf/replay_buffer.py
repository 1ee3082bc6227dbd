"""Cuts a rank's rollouts into updates and passes, so that each rollout is trained on once in each epoch.

OpenRLHF's own buffer drops the rollouts that do not fill a dynamic update (`num_steps` in `setup_dynamic_batch`). With
fixed batches, `ppo_train` drops those that do not fill a pass (`drop_last`), and leaves the gradient of those that do
not fill an update for the next iteration. Ranks with different numbers of passes wait for each other for ever.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import torch
import torch.distributed as dist
from openrlhf.trainer.ppo_utils.experience import (
    Experience,
    make_experience_batch,
    remove_padding_in_sequences,
    split_experience_batch,
)
from openrlhf.utils.deepspeed import DeepspeedStrategy
from openrlhf.utils.seqlen_balancing import get_minimum_num_micro_batch_size, get_seqlen_balanced_partitions
from torch.utils.data import IterableDataset, RandomSampler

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


class LossBatchInfo(TypedDict):
    """What OpenRLHF's `aggregate_loss` divides by, which makes an update's loss one mean over all its rollouts."""

    dp_size: int
    batch_num_tokens: torch.Tensor
    global_batch_size: torch.Tensor


@dataclass(frozen=True)
class Pass:
    """One forward and backward pass. An update's gradient is the mean over its passes and over the ranks."""

    rollouts: list[Experience]
    """The rollouts that it trains on. A filler pass has none, and no weight."""
    passes_in_update: int
    ends_update: bool
    loss_batch_info: LossBatchInfo
    auxiliary_weight: float
    """The weight of a mixture of experts' balancing loss, which is a mean over this pass alone."""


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
            info = LossBatchInfo(
                dp_size=ranks, batch_num_tokens=tokens / divisor, global_batch_size=responses / divisor
            )
            passes.append(
                Pass(
                    rollouts=micro_batch,
                    passes_in_update=count,
                    ends_update=number == count,
                    loss_batch_info=info,
                    auxiliary_weight=len(micro_batch) * count * ranks / float(all_rollouts),
                )
            )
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
        """Returns the counts reduced over the data-parallel ranks."""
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
