"""OpenRLHF's trainers, mended to sample whole batches and to take a short last one. They know nothing of rewards."""

from typing import Any

import ray
from openrlhf.trainer import ppo_trainer, ppo_trainer_async
from openrlhf.trainer.ppo_utils import experience_maker
from openrlhf.utils.logging_utils import init_logger

from mshep_rl.ppo import batches
from mshep_rl.ppo.openrlhf.replay_buffer import balanced_parts
from mshep_rl.ppo.openrlhf.sampler import WholeBatchGenerator
from mshep_rl.ppo.openrlhf.upstream import dotted_flags

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.


class _Samples:
    """For the actor that calls `prepare_datasets`, whose `max_steps` leaves out the updates that are not full."""

    generator_class: type[WholeBatchGenerator] = WholeBatchGenerator
    prompts_dataloader: Any
    samples_generator: Any

    def __init__(self, pretrain: str, strategy: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        self.samples_generator = self.generator_class(self.samples_generator)
        prompts, flags = len(self.prompts_dataloader), dotted_flags(strategy.args)
        self.max_steps = batches.updates_in_a_run(prompts, flags)
        logger.info(batches.describe_schedule(prompts, flags))


class _MakesExperience(ppo_trainer.BasePPOTrainer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # `split_rollout_samples` asks for a dynamic micro-batch for each rank, and a last batch may have too few.
        experience_maker.get_seqlen_balanced_partitions = balanced_parts
        super().__init__(*args, **kwargs)


class Trainer(_Samples, _MakesExperience, ppo_trainer.PPOTrainer.__ray_actor_class__):
    """Synchronous PPO."""


class Sampler(_Samples, ppo_trainer_async.GenerateSamplesActor.__ray_actor_class__):
    """The half of asynchronous PPO that generates."""


class TrainingActor(_MakesExperience, ppo_trainer_async.TrainingActor.__ray_actor_class__):
    """The half of asynchronous PPO that trains."""

    def broadcast_to_vllm(self) -> None:
        """Ray would pickle the inherited method with a copy of its class, on which its `super()` then fails."""
        super().broadcast_to_vllm()


class TrainerAsync(ppo_trainer_async.PPOTrainerAsync.__ray_actor_class__):
    sampler_class: type = Sampler
    training_actor_class: type = TrainingActor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base starts both by these global names, in its own process.
        ppo_trainer_async.GenerateSamplesActor = ray.remote(self.sampler_class)
        ppo_trainer_async.TrainingActor = ray.remote(self.training_actor_class)
        super().__init__(*args, **kwargs)


def install(trainer: type = Trainer, async_trainer: type = TrainerAsync) -> None:
    """Stock `train` imports each by name when it is called."""
    ppo_trainer.PPOTrainer = ray.remote(trainer)
    ppo_trainer_async.PPOTrainerAsync = ray.remote(async_trainer)
