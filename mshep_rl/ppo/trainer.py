"""OpenRLHF's trainers, given our prompt dataset and experience maker. Their loops stay their own."""

from pathlib import Path
from typing import Any

import ray
import torch
from openrlhf.trainer import ppo_trainer, ppo_trainer_async
from openrlhf.utils.logging_utils import init_logger

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import batches
from mshep_rl.ppo.experience_maker import StepExperienceMaker
from mshep_rl.ppo.journal import Journal
from mshep_rl.ppo.metrics import batch_metrics, samples
from mshep_rl.ppo.prompts import ProblemDataset
from mshep_rl.ppo.refusals import check_resume
from mshep_rl.ppo.sampler import StepSamplesGenerator
from mshep_rl.ppo.upstream import dotted_flags

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.

_CHECKPOINT_KEY = "mshep_rewards"
_FROM_THE_REFERENCE_MODEL = ("kl", "logprobs_diff", "mshep/kl_reward")


class _ReadsPrompts:
    """For the actor that calls `prepare_datasets`, which builds `PromptDataset` by its global name."""

    prompts_dataloader: Any
    eval_dataloader: Any
    samples_generator: Any

    def __init__(self, pretrain: str, strategy: Any, *args: Any, **kwargs: Any) -> None:
        ppo_trainer.PromptDataset = ProblemDataset
        torch.manual_seed(strategy.args.train.seed)  # Stock seeds only the ranks, and this actor shuffles the prompts.
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        self.samples_generator = StepSamplesGenerator(self.samples_generator)
        if self.eval_dataloader:
            self.eval_dataloader.dataset.grade_only()
        _announce_iterations(len(self.prompts_dataloader), strategy.args)


class _PaysSteps(ppo_trainer.BasePPOTrainer):
    experience_maker_class = StepExperienceMaker

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ppo_trainer.RemoteExperienceMaker = self.experience_maker_class  # The base builds it by this global name.
        super().__init__(*args, **kwargs)

    def init_checkpoint_states(self) -> dict[str, Any]:
        states: dict[str, Any] = super().init_checkpoint_states()
        settings = self.args.mshep.describe()
        if states["global_step"] and (
            warning := check_resume(states.get(_CHECKPOINT_KEY), settings, self.args.ckpt.path)
        ):
            logger.warning(warning)
        if states["data_loader_state_dict"].get("_iterator_finished"):  # Stock would go through that episode again.
            states["episode"] += 1
        self._journal = Journal(Path(self.args.ckpt.output_dir), settings, states["global_step"])
        return states

    def train_step(self, rollout_samples: list[Any], global_step: int) -> tuple[dict[str, Any], int]:
        status, iteration = super().train_step(rollout_samples, global_step)
        maker = self.experience_maker
        status |= batch_metrics(maker.rollouts, maker.payments, maker.adjustments)  # These reach OpenRLHF's loggers.
        if self.reference_model_group is None:  # Stock would report 0 for what it has not measured.
            status = {name: value for name, value in status.items() if name not in _FROM_THE_REFERENCE_MODEL}
        if iteration % self.args.logger.logging_steps == 0:
            self._journal.add_samples(iteration, samples(maker.rollouts, maker.payments))
        if warning := self._journal.add_metrics(iteration, status):
            logger.warning(warning)
        return status, iteration

    def save_best_checkpoint(self, eval_metrics: dict[str, float], global_step: int, *others: Any) -> None:
        """Both trainers call this after every evaluation."""
        self._journal.add_validation(global_step, eval_metrics)
        super().save_best_checkpoint(eval_metrics, global_step, *others)

    def save_logs_and_checkpoints(self, global_step: int, logs_dict: Any, client_states: dict[str, Any]) -> None:
        client_states[_CHECKPOINT_KEY] = self.args.mshep.describe()  # The best checkpoint is saved from these too.
        super().save_logs_and_checkpoints(global_step, logs_dict, client_states)


class StepTrainer(_ReadsPrompts, _PaysSteps, ppo_trainer.PPOTrainer.__ray_actor_class__):
    """Synchronous PPO."""


class StepSampler(_ReadsPrompts, ppo_trainer_async.GenerateSamplesActor.__ray_actor_class__):
    def fit(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().fit(*args, **kwargs)
        except Exception as error:  # Raised here, it would end the run while the trainer may be saving a checkpoint.
            self.rollout_queue.put((RuntimeError(str(error)), {}, None, 0.0), block=True)


class StepTrainingActor(_PaysSteps, ppo_trainer_async.TrainingActor.__ray_actor_class__):
    def train_step(self, rollout_samples: Any, global_step: int) -> tuple[dict[str, Any], int]:
        if isinstance(rollout_samples, Exception):
            raise rollout_samples
        return super().train_step(rollout_samples, global_step)

    def broadcast_to_vllm(self) -> None:
        """Ray would pickle the inherited method with a copy of its class, on which its `super()` then fails."""
        super().broadcast_to_vllm()


class StepTrainerAsync(ppo_trainer_async.PPOTrainerAsync.__ray_actor_class__):
    training_actor_class: type = StepTrainingActor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base starts both by these global names, in its own process.
        ppo_trainer_async.GenerateSamplesActor = ray.remote(StepSampler)
        ppo_trainer_async.TrainingActor = ray.remote(self.training_actor_class)
        super().__init__(*args, **kwargs)


def install(trainer: type = StepTrainer, async_trainer: type = StepTrainerAsync) -> None:
    """Stock `train` imports each by name when it is called."""
    ppo_trainer.PPOTrainer = ray.remote(trainer)
    ppo_trainer_async.PPOTrainerAsync = ray.remote(async_trainer)


def _announce_iterations(prompts: int, args: Any) -> None:
    """No flag sets their number, which is also the length of the learning rate's schedule."""
    flags = dotted_flags(args)
    if reason := batches.too_few_prompts(prompts, batches.schedule(prompts, flags)[1], flags):
        raise ConfigError(reason)
    logger.info(batches.describe_schedule(prompts, flags))
