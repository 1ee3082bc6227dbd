"""OpenRLHF's sampler and trainers, fixed to sample whole batches and to take a short last one.

They know nothing of rewards, and every run of the launcher uses them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import ray
from openrlhf.trainer import ppo_trainer, ppo_trainer_async
from openrlhf.trainer.ppo_utils import experience_maker
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.trainer.ray import vllm_engine
from openrlhf.utils.deepspeed import DeepspeedStrategy
from openrlhf.utils.logging_utils import init_logger
from torch.utils.data import DataLoader

from mshep_rl.ppo import sizes
from mshep_rl.ppo.openrlhf.arguments import dotted_flags
from mshep_rl.ppo.openrlhf.ranks import balanced_parts

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.

_RAYS_OWN_SLOTS = 1000
"""How many calls Ray lets an asynchronous actor run at once, unless it is told otherwise."""


class WholeBatchGenerator(SamplesGenerator):
    """A sampler that fills each batch.

    OpenRLHF's `generate_samples` generates once, so a smaller `--rollout.vllm_generate_batch_size` becomes the batch.
    """

    def __init__(self, original: SamplesGenerator) -> None:
        super().__init__(
            original.strategy,
            original.prompts_dataloader,
            original.eval_dataloader,
            original.tokenizer,
            original.vllm_engines,
        )

    def group_size(self, options: Mapping[str, Any]) -> int:
        """Returns the number of responses to each prompt, which an evaluation sets in its `options`."""
        return int(options.get("n_samples_per_prompt", self.args.rollout.n_samples_per_prompt))

    def _generate_vllm(
        self, dataloader_iter: Iterator[object], num_prompts: int, **options: Any
    ) -> tuple[list[Experience], int, bool]:
        """Generates `num_prompts` at a time until there is a batch.

        Returns the rollouts, the number of prompts that were drawn, and whether the prompts have run out.
        """
        wanted = max(num_prompts, self.args.rollout.batch_size)
        rollouts: list[Experience] = []
        consumed = 0
        exhausted = False
        while not exhausted and (missing := wanted - len(rollouts) // self.group_size(options)):
            more, drawn, exhausted = super()._generate_vllm(dataloader_iter, min(num_prompts, missing), **options)
            rollouts += more
            consumed += drawn
        return rollouts, consumed, exhausted


class _SamplingMixin:
    """The fix for the actor that samples. `prepare_datasets` leaves updates that are not full out of `max_steps`."""

    generator_class: type[WholeBatchGenerator] = WholeBatchGenerator
    prompts_dataloader: DataLoader[Any]
    samples_generator: SamplesGenerator

    def __init__(self, pretrain: str, strategy: DeepspeedStrategy, *args: Any, **kwargs: Any) -> None:
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        self.samples_generator = self.generator_class(self.samples_generator)
        prompts = len(self.prompts_dataloader)
        flags = dotted_flags(strategy.args)
        self.max_steps = sizes.updates_in_a_run(prompts, flags)
        logger.info(sizes.describe_schedule(prompts, flags))


class _TrainingMixin(ppo_trainer.BasePPOTrainer):
    """The fix for the actor that trains.

    `split_rollout_samples` asks for a dynamic micro-batch for each rank, and a last batch may have too few rollouts.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        experience_maker.get_seqlen_balanced_partitions = balanced_parts
        super().__init__(*args, **kwargs)


class Trainer(_SamplingMixin, _TrainingMixin, ppo_trainer.PPOTrainer.__ray_actor_class__):
    """Synchronous PPO."""


class Sampler(_SamplingMixin, ppo_trainer_async.GenerateSamplesActor.__ray_actor_class__):
    """The half of asynchronous PPO that generates."""


class TrainingActor(_TrainingMixin, ppo_trainer_async.TrainingActor.__ray_actor_class__):
    """The half of asynchronous PPO that trains."""

    def broadcast_to_vllm(self) -> None:
        # Ray would pickle the inherited method with a copy of its class, on which its `super()` then fails.
        super().broadcast_to_vllm()


class TrainerAsync(ppo_trainer_async.PPOTrainerAsync.__ray_actor_class__):
    """Asynchronous PPO, which starts its two halves."""

    sampler_class: type = Sampler
    training_actor_class: type = TrainingActor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base starts both by these global names, in its own process.
        ppo_trainer_async.GenerateSamplesActor = ray.remote(self.sampler_class)
        ppo_trainer_async.TrainingActor = ray.remote(self.training_actor_class)
        super().__init__(*args, **kwargs)


def install(trainer: type = Trainer, async_trainer: type = TrainerAsync) -> None:
    """Replaces OpenRLHF's trainers, which its `train` imports by name when it is called."""
    ppo_trainer.PPOTrainer = ray.remote(trainer)
    ppo_trainer_async.PPOTrainerAsync = ray.remote(async_trainer)


def make_room_in_engines(prompts: int) -> None:
    """Lets an engine take so many prompts at once, and still answer other calls.

    Each prompt holds one of its actor's slots, and OpenRLHF's `RolloutRayActor` has only Ray's own. A paused engine
    whose slots are full could never be told to go on.
    """
    engine = vllm_engine.RolloutRayActor.__ray_actor_class__
    vllm_engine.RolloutRayActor = ray.remote(max_concurrency=prompts + _RAYS_OWN_SLOTS)(engine)
