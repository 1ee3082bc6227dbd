"""OpenRLHF's trainers, given our prompt dataset and experience maker. Their loops stay their own."""

from pathlib import Path
from typing import Any

import torch
from openrlhf.trainer import ppo_trainer
from openrlhf.utils.logging_utils import init_logger

from mshep_rl.ppo import whole_batches
from mshep_rl.ppo.experience_maker import StepExperienceMaker
from mshep_rl.ppo.journal import Journal
from mshep_rl.ppo.metrics import batch_metrics, samples
from mshep_rl.ppo.prompts import ProblemDataset
from mshep_rl.ppo.refusals import check_resume
from mshep_rl.ppo.sampler import StepSamplesGenerator, WholeBatchGenerator

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.

_CHECKPOINT_KEY = "mshep_rewards"
_FROM_THE_REFERENCE_MODEL = ("kl", "logprobs_diff", "mshep/kl_reward")


class _ReadsPrompts:
    """For the actor that calls `prepare_datasets`, which builds `PromptDataset` by its global name."""

    generator_class: type[WholeBatchGenerator] = StepSamplesGenerator
    eval_dataloader: Any

    def __init__(self, pretrain: str, strategy: Any, *args: Any, **kwargs: Any) -> None:
        ppo_trainer.PromptDataset = ProblemDataset
        torch.manual_seed(strategy.args.train.seed)  # Stock seeds only the ranks, and this actor shuffles the prompts.
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        if self.eval_dataloader:
            self.eval_dataloader.dataset.grade_only()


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


class StepTrainer(_ReadsPrompts, _PaysSteps, whole_batches.Trainer):
    """Synchronous PPO."""


class StepSampler(_ReadsPrompts, whole_batches.Sampler):
    def fit(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().fit(*args, **kwargs)
        except Exception as error:  # Raised here, it would end the run while the trainer may be saving a checkpoint.
            self.rollout_queue.put((RuntimeError(str(error)), {}, None, 0.0), block=True)


class StepTrainingActor(_PaysSteps, whole_batches.TrainingActor):
    def train_step(self, rollout_samples: Any, global_step: int) -> tuple[dict[str, Any], int]:
        if isinstance(rollout_samples, Exception):
            raise rollout_samples
        return super().train_step(rollout_samples, global_step)


class StepTrainerAsync(whole_batches.TrainerAsync):
    sampler_class: type = StepSampler
    training_actor_class: type = StepTrainingActor


def install(trainer: type = StepTrainer, async_trainer: type = StepTrainerAsync) -> None:
    whole_batches.install(trainer, async_trainer)
