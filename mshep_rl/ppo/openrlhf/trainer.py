"""OpenRLHF's trainers, given our prompt dataset and experience maker. Their loops stay their own."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from openrlhf.trainer import ppo_trainer
from openrlhf.utils.logging_utils import WandbLogger, init_logger

from mshep_rl.ppo.checks.flags import check_resume
from mshep_rl.ppo.journal import Journal
from mshep_rl.ppo.metrics import batch_metrics, samples
from mshep_rl.ppo.openrlhf import resuming, whole_batches
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker
from mshep_rl.ppo.openrlhf.prompts import ProblemDataset
from mshep_rl.ppo.openrlhf.sampler import StepSamplesGenerator, WholeBatchGenerator

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.

_REWARDS_KEY, _KL_KEY, _RANDOM_KEY = "mshep_rewards", "mshep_kl_coefficient", "mshep_random_states"
"""What we add to a checkpoint's states."""
_PROGRESS_KEYS = ("episode", "global_step", "total_consumed_prompts", "data_loader_state_dict")
_ONLY_IN_THE_BEST = "checkpoint_metric_key"
"""Stock puts this in the best checkpoint, which alone is saved after its iteration's evaluation."""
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


class _WandbLogger(WandbLogger):
    def __init__(self, args: Any) -> None:
        """Stock uploads all of `args`, and ours hold the logins of the reward servers."""
        super().__init__(SimpleNamespace(**vars(args) | {"mshep": args.mshep.describe()}))


class _PaysSteps(ppo_trainer.BasePPOTrainer):
    experience_maker_class = StepExperienceMaker

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base builds both by these global names.
        ppo_trainer.RemoteExperienceMaker = self.experience_maker_class
        ppo_trainer.WandbLogger = _WandbLogger
        super().__init__(*args, **kwargs)

    def init_checkpoint_states(self) -> dict[str, Any]:
        states: dict[str, Any] = super().init_checkpoint_states()
        settings = self.args.mshep.describe()
        if states["global_step"] and (warning := check_resume(states.get(_REWARDS_KEY), settings, self.args.ckpt.path)):
            logger.warning(warning)
        self._saved_progress = {key: states[key] for key in _PROGRESS_KEYS}
        if _KL_KEY in states and self.args.algo.kl.target:  # Stock would start the adapted coefficient anew.
            self.kl_ctl.value = states[_KL_KEY]
        if _RANDOM_KEY in states and self.args.mshep.rollout.repeatable:
            resuming.restore_random_states(self, states[_RANDOM_KEY])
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

    def save_best_checkpoint(self, eval_metrics: dict[str, float], global_step: int, states: dict[str, Any]) -> None:
        """Both trainers call this after every evaluation."""
        self._journal.add_validation(global_step, eval_metrics)
        super().save_best_checkpoint(eval_metrics, global_step, states | self._own_states())

    def save_logs_and_checkpoints(self, global_step: int, logs_dict: Any, client_states: dict[str, Any]) -> None:
        if global_step % self.args.ckpt.save_steps == 0:
            client_states = client_states | self._own_states()
        super().save_logs_and_checkpoints(global_step, logs_dict, client_states)

    def _own_states(self) -> dict[str, Any]:
        states: dict[str, Any] = {_REWARDS_KEY: self.args.mshep.describe()}
        if self.args.algo.kl.target:
            states[_KL_KEY] = float(self.kl_ctl.value)
        if self.args.mshep.rollout.repeatable:
            states[_RANDOM_KEY] = resuming.random_states(self)
        return states


class StepTrainer(_ReadsPrompts, _PaysSteps, whole_batches.Trainer):
    """Synchronous PPO."""

    def restore_best_checkpoint_state(self, checkpoint_states: dict[str, Any]) -> None:
        """Stock's `fit` saves a checkpoint, then evaluates, and resumes past both. So this makes that evaluation."""
        super().restore_best_checkpoint_state(checkpoint_states)
        iteration, settings = checkpoint_states["global_step"], self.args.eval
        is_due = self.eval_dataloader and iteration > 0 and iteration % settings.steps == 0
        if is_due and _ONLY_IN_THE_BEST not in checkpoint_states:
            self.broadcast_to_vllm()
            sampling = {"temperature": settings.temperature, "n_samples_per_prompt": settings.n_samples_per_prompt}
            figures = self.evaluate(iteration, **self.generate_kwargs | sampling)
            self.save_best_checkpoint(figures, iteration, self._saved_progress)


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
