"""OpenRLHF's trainers, given our prompt dataset, sampler and experience maker. Their loops stay their own."""

import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from openrlhf.trainer import ppo_trainer
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.utils.deepspeed import DeepspeedStrategy
from openrlhf.utils.logging_utils import WandbLogger, init_logger

from mshep_rl.models import text_tokenizer
from mshep_rl.ppo.batch_samples import SampleWriter
from mshep_rl.ppo.metrics import Journal, Metrics, batch_metrics, choose_samples
from mshep_rl.ppo.openrlhf import checkpoints, whole_batches
from mshep_rl.ppo.openrlhf.arguments import Arguments
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker
from mshep_rl.ppo.openrlhf.prompts import ProblemDataset, load_prompts
from mshep_rl.ppo.openrlhf.recording import draw_sample
from mshep_rl.ppo.openrlhf.sampler import StepSamplesGenerator

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.

Status = dict[str, object]
"""What OpenRLHF logs of an iteration."""
States = dict[str, Any]
"""What a checkpoint pickles beside the models. It must hold no class of ours, or a later release could not load it."""

# We add these three keys to a checkpoint's states.
_REWARDS_KEY = "mshep_rewards"
_KL_KEY = "mshep_kl_coefficient"
_RANDOM_KEY = "mshep_random_states"

_PROGRESS_KEYS = ("episode", "global_step", "total_consumed_prompts", "data_loader_state_dict")
_ONLY_IN_THE_BEST = "checkpoint_metric_key"
"""A key that OpenRLHF puts in the best checkpoint, which alone is saved after its iteration's evaluation."""
_FROM_THE_REFERENCE_MODEL = ("kl", "logprobs_diff", "mshep/kl_reward")


class StepRewardMixin(ppo_trainer.BasePPOTrainer):
    """Gives the actor that trains our experience maker, our metrics and our part of a checkpoint."""

    experience_maker_class = StepExperienceMaker

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base builds both by these global names.
        ppo_trainer.RemoteExperienceMaker = self.experience_maker_class
        ppo_trainer.WandbLogger = _WandbLogger
        super().__init__(*args, **kwargs)

    def train_step(self, rollout_samples: list[Experience], global_step: int) -> tuple[Status, int]:
        """Trains on one batch, and logs it. OpenRLHF passes the returned status on to its own loggers."""
        status, iteration = super().train_step(rollout_samples, global_step)
        batch = self.experience_maker.last_batch
        status |= batch_metrics(batch)
        if self.reference_model_group is None:  # OpenRLHF would report 0 for what it has not measured.
            status = {name: value for name, value in status.items() if name not in _FROM_THE_REFERENCE_MODEL}
        if iteration % self.args.logger.logging_steps == 0:
            self._journal.add_samples(iteration, choose_samples(batch))
        status["timing/batch_sample"] = self._save_batch_sample(iteration)
        warning = self._journal.add_metrics(iteration, status)
        if warning:
            logger.warning(warning)
        return status, iteration

    def _save_batch_sample(self, iteration: int) -> float:
        """Saves what `mshep inspect` shows of this iteration, and returns the seconds that it took."""
        started = time.perf_counter()
        inputs = self.experience_maker.loss_inputs
        self._batch_samples.add(draw_sample(inputs, iteration, self.args, text_tokenizer(self.tokenizer)))
        del self.experience_maker.loss_inputs  # It would keep this batch's tensors in memory beside the next one's.
        return time.perf_counter() - started

    def init_checkpoint_states(self) -> States:
        """Takes up the checkpoint that the run resumes from, if there is one, and opens the journal."""
        states: States = super().init_checkpoint_states()
        rewards = self.args.mshep.describe()
        if states["global_step"]:
            warning = checkpoints.check_resume(states.get(_REWARDS_KEY), rewards, self.args.ckpt.path)
            if warning:
                logger.warning(warning)
        self._saved_progress = {key: states[key] for key in _PROGRESS_KEYS}
        if _KL_KEY in states and self.args.algo.kl.target:  # OpenRLHF would start the adapted coefficient anew.
            self.kl_ctl.value = states[_KL_KEY]
        if _RANDOM_KEY in states and self.args.mshep.rollout.repeatable:
            checkpoints.restore_random_states(self, states[_RANDOM_KEY])
        if states["data_loader_state_dict"].get("_iterator_finished"):  # OpenRLHF would go through that episode again.
            states["episode"] += 1
        self._journal = Journal(Path(self.args.ckpt.output_dir), rewards, done=states["global_step"])
        self._batch_samples = SampleWriter(Path(self.args.ckpt.output_dir), done=states["global_step"])
        return states

    def save_logs_and_checkpoints(self, global_step: int, logs_dict: Status, client_states: States) -> None:
        if global_step % self.args.ckpt.save_steps == 0:
            client_states = client_states | self._own_states()
        super().save_logs_and_checkpoints(global_step, logs_dict, client_states)

    def save_best_checkpoint(self, eval_metrics: Metrics, global_step: int, states: States) -> None:
        """Also logs the evaluation, since both of OpenRLHF's trainers call this after every one."""
        self._journal.add_validation(global_step, eval_metrics)
        super().save_best_checkpoint(eval_metrics, global_step, states | self._own_states())

    def _own_states(self) -> States:
        states: States = {_REWARDS_KEY: self.args.mshep.describe()}
        if self.args.algo.kl.target:
            states[_KL_KEY] = float(self.kl_ctl.value)
        if self.args.mshep.rollout.repeatable:
            states[_RANDOM_KEY] = checkpoints.random_states(self)
        return states


class _WandbLogger(WandbLogger):
    """OpenRLHF's logger uploads all of `args`, and `args.mshep` holds the logins of the reward servers."""

    def __init__(self, args: Arguments) -> None:
        super().__init__(SimpleNamespace(**vars(args) | {"mshep": args.mshep.describe()}))


class AssignmentMixin:
    """Gives the actor that samples our prompt dataset and our sampler."""

    generator_class: type[whole_batches.WholeBatchGenerator] = StepSamplesGenerator
    eval_dataloader: Any
    samples_generator: Any

    def __init__(self, pretrain: str, strategy: DeepspeedStrategy, *args: Any, **kwargs: Any) -> None:
        # OpenRLHF finds these by their global names.
        ppo_trainer.PromptDataset = ProblemDataset
        ppo_trainer.blending_datasets = load_prompts
        torch.manual_seed(strategy.args.train.seed)  # OpenRLHF seeds only the ranks, and this actor shuffles prompts.
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        if self.eval_dataloader:
            self.eval_dataloader.dataset.grade_only()


class StepTrainer(AssignmentMixin, StepRewardMixin, whole_batches.Trainer):
    """Synchronous PPO with step rewards."""

    def evaluate(self, *args: Any, **kwargs: Any) -> Metrics:
        return dict(super().evaluate(*args, **kwargs), **self.samples_generator.eval_metrics)

    def restore_best_checkpoint_state(self, checkpoint_states: States) -> None:
        """Also makes the evaluation that a kill cut off. OpenRLHF's `fit` saves, evaluates, and resumes past both."""
        super().restore_best_checkpoint_state(checkpoint_states)
        iteration = checkpoint_states["global_step"]
        settings = self.args.eval
        is_due = self.eval_dataloader and iteration > 0 and iteration % settings.steps == 0
        if is_due and _ONLY_IN_THE_BEST not in checkpoint_states:
            self.broadcast_to_vllm()
            sampling = {"temperature": settings.temperature, "n_samples_per_prompt": settings.n_samples_per_prompt}
            metrics = self.evaluate(iteration, **self.generate_kwargs | sampling)
            self.save_best_checkpoint(metrics, iteration, self._saved_progress)


class StepSampler(AssignmentMixin, whole_batches.Sampler):
    """The half of asynchronous PPO that generates. It sends a failure to the other half, in a batch's place."""

    def _run_eval(self) -> Metrics:
        return dict(super()._run_eval(), **self.samples_generator.eval_metrics)

    def fit(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().fit(*args, **kwargs)
        except Exception as error:  # Raised here, it would end the run while the trainer may be saving a checkpoint.
            self.rollout_queue.put((RuntimeError(str(error)), {}, None, 0.0), block=True)


class StepTrainingActor(StepRewardMixin, whole_batches.TrainingActor):
    """The half of asynchronous PPO that trains."""

    def train_step(self, rollout_samples: list[Experience] | Exception, global_step: int) -> tuple[Status, int]:
        if isinstance(rollout_samples, Exception):
            raise rollout_samples
        return super().train_step(rollout_samples, global_step)


class StepTrainerAsync(whole_batches.TrainerAsync):
    """Asynchronous PPO with step rewards."""

    sampler_class: type = StepSampler
    training_actor_class: type = StepTrainingActor


def install(trainer: type = StepTrainer, async_trainer: type = StepTrainerAsync) -> None:
    """Makes OpenRLHF's `train` start these trainers."""
    whole_batches.install(trainer, async_trainer)
