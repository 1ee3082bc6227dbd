"""OpenRLHF's trainers, given our prompt dataset, sampler and experience maker. Their loops stay their own."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import ray
import torch
from datasets import Dataset
from openrlhf.datasets import PromptDataset
from openrlhf.datasets.utils import blending_datasets
from openrlhf.trainer import ppo_trainer
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.utils.deepspeed import DeepspeedStrategy
from openrlhf.utils.logging_utils import WandbLogger, init_logger
from openrlhf.utils.utils import get_tokenizer

from mshep_rl.config import RawConfig
from mshep_rl.data.seeds import SEEDS, seed_row, seeds_in
from mshep_rl.errors import DataError
from mshep_rl.models import Tokenizer, prompt_ids, text_tokenizer
from mshep_rl.ppo import servers
from mshep_rl.ppo.batch_samples import SampleWriter
from mshep_rl.ppo.metrics import EVAL_SUCCESS, Journal, Metrics, batch_metrics, choose_samples
from mshep_rl.ppo.openrlhf import checkpoints, whole_batches
from mshep_rl.ppo.openrlhf.arguments import Arguments
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker
from mshep_rl.ppo.openrlhf.recording import draw_sample
from mshep_rl.ppo.rollout import Assignment, RolloutSettings, problem_record
from mshep_rl.records import Problem
from mshep_rl.scoring.stock import is_templated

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


class ProblemDataset(PromptDataset):
    """The prompts, each with an `Assignment` as its label. `PromptDataset` keeps only the templated text."""

    def __init__(
        self, dataset: Dataset, tokenizer: Tokenizer, strategy: DeepspeedStrategy, input_template: str | None = None
    ) -> None:
        args = strategy.args
        _check_columns(dataset, args)
        super().__init__(dataset, tokenizer, strategy, input_template)
        self._settings: RolloutSettings = args.mshep.rollout
        self._problems: list[Problem] = []
        room = args.data.max_len - (args.rollout.max_new_tokens or 1)
        tokenizer = text_tokenizer(tokenizer)
        for index, row in enumerate(dataset):
            try:
                problem = _bare_problem(row, args.data.input_key)
                self._problems.append(problem_record(problem, self.labels[index], row, self._settings))
                if self._settings.kinds and is_templated(problem):
                    raise ValueError("it is already in a chat template, so give the bare text in a column `problem`")
                # OpenRLHF would cut the prompt's start, and the PRM would judge a problem that the policy never saw.
                length = len(prompt_ids(tokenizer, self.prompts[index]))
                if length > room:
                    raise ValueError(
                        f"it has {length} tokens, but --data.max_len minus --rollout.max_new_tokens leaves {room}"
                    )
            except ValueError as error:
                raise DataError(f"prompt {index + 1} ({str(row[args.data.input_key])[:60]!r}): {error}") from None

    def grade_only(self) -> None:
        """Takes the scorers out of the assignments. Evaluation reads correctness alone, and need not wait for them."""
        self._settings = replace(self._settings, urls={}, functions={}, completions=0)

    def __getitem__(self, index: int) -> tuple[str, str, Assignment, object]:
        source, prompt, label, images = super().__getitem__(index)
        return source, prompt, Assignment(row=self._problems[index], settings=self._settings, label=label), images


def _check_columns(dataset: Dataset, args: Arguments) -> None:
    for flag in ("input_key", "label_key"):
        column = getattr(args.data, flag)
        if column and column not in dataset.column_names:
            raise DataError(f"--data.{flag} is {column}, but the prompts' columns are {dataset.column_names}")
    if not args.data.apply_chat_template and len(dataset) and isinstance(dataset[0][args.data.input_key], list):
        raise DataError(f"`{args.data.input_key}` holds chat turns, so add --data.apply_chat_template")


def _bare_problem(row: RawConfig, input_key: str) -> str:
    """Returns the row's input, or its last user's turn. The column `problem` comes first if it is a part of that."""
    text = row[input_key]
    if isinstance(text, list):  # These are chat turns.
        text = next((turn.get("content") for turn in reversed(text) if turn.get("role") == "user"), None)
    if isinstance(text, list):  # These are a turn's texts and images.
        text = "".join(part.get("text") or "" for part in text)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"there is no text, and no user's turn, under `{input_key}`")
    problem = row.get("problem")
    if isinstance(problem, str) and problem.strip() and problem.strip() in text:
        return problem
    return text


class StepSamplesGenerator(whole_batches.WholeBatchGenerator):
    """A sampler that wakes the reward models, sends the tokenizer by its name, and can make a run repeat."""

    def __init__(self, original: SamplesGenerator) -> None:
        super().__init__(original)
        use_fast = not self.args.data.disable_fast_tokenizer
        self.tokenizer = _TokenizerByName(self.args.actor.model_name_or_path, use_fast=use_fast)
        self.eval_metrics: Metrics = {}
        """What we add to OpenRLHF's metrics of the last evaluation."""

    def generate_eval_samples(self, **options: Any) -> list[Experience]:
        """Also measures the share of an agent's episodes that succeed. OpenRLHF's pass@1 is their mean reward."""
        samples: list[Experience] = super().generate_eval_samples(**options)
        successes = [sample.labels[0].episode.succeeded for sample in samples if sample.labels[0].episode]
        self.eval_metrics = {EVAL_SUCCESS: fmean(successes)} if successes else {}
        return samples

    def _generate_vllm(
        self, dataloader_iter: Iterator[object], num_prompts: int, **options: Any
    ) -> tuple[list[Experience], int, bool]:
        """Generates with the reward models awake, unless it is for evaluation, which reads no scores.

        The engines are awake by now, so if there is no room for both, it is a reward model that says so.
        A repeatable run's groups are sorted by their tokens, since Ray hands them back in any order.
        """
        if dataloader_iter is not getattr(self, "_eval_dataloader_iter", None):
            servers.wake_up(self.args.mshep)
        rollouts, consumed, exhausted = super()._generate_vllm(dataloader_iter, num_prompts, **options)
        servers.sleep(self.args.mshep)
        if self.args.mshep.rollout.repeatable:
            size = self.group_size(options)
            groups = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
            rollouts = [rollout for group in sorted(groups, key=_digest) for rollout in group]
        return rollouts, consumed, exhausted

    def _process_response_into_experience(self, response: RawConfig, **options: Any) -> Experience:
        """Takes a response's length to be its actions'. OpenRLHF's would let length penalties charge observations."""
        experience = super()._process_response_into_experience(response, **options)
        experience.response_length = experience.action_mask.sum(dim=1)
        return experience

    def _dispatch_prompts_to_vllm(
        self, prompts: list[str], labels: list[object], **options: Any
    ) -> list[ray.ObjectRef]:
        """Sends the prompts. In a repeatable run, the engine starts only once it has every request."""
        if not (isinstance(labels[0], Assignment) and labels[0].settings.repeatable):
            return list(super()._dispatch_prompts_to_vllm(prompts, labels, **options))
        (engine,) = self.vllm_engines
        ray.get(engine.pause_generation.remote())
        pending = super()._dispatch_prompts_to_vllm(prompts, labels, **options)
        requests = len(prompts) * self.group_size(options)
        while ray.get(engine.get_num_unfinished_requests.remote()) < requests:
            failed, _ = ray.wait(pending, timeout=0.005)  # While the engine is paused, only a failure can end.
            if failed:
                break
        ray.get(engine.resume_generation.remote())
        return list(pending)


def _digest(group: list[Experience]) -> bytes:
    return hashlib.sha256(b"".join(rollout.sequences.numpy().tobytes() for rollout in group)).digest()


@dataclass(frozen=True)
class _TokenizerByName:
    """A name that unpickles as its tokenizer, which each engine loads once.

    OpenRLHF's `_dispatch_prompts_to_vllm` pickles the whole tokenizer anew for every prompt.
    """

    name: str
    use_fast: bool

    def __reduce__(self) -> tuple[Callable[[str, bool], Tokenizer], tuple[str, bool]]:
        return _load_tokenizer, (self.name, self.use_fast)


@cache
def _load_tokenizer(name: str, use_fast: bool) -> Tokenizer:
    return get_tokenizer(name, None, "left", use_fast=use_fast)


class AssignmentMixin:
    """Gives the actor that samples our prompt dataset and our sampler."""

    generator_class: type[whole_batches.WholeBatchGenerator] = StepSamplesGenerator
    eval_dataloader: Any
    samples_generator: Any

    def __init__(self, pretrain: str, strategy: DeepspeedStrategy, *args: Any, **kwargs: Any) -> None:
        # OpenRLHF finds these by their global names.
        ppo_trainer.PromptDataset = ProblemDataset
        ppo_trainer.blending_datasets = _load_prompts
        torch.manual_seed(strategy.args.train.seed)  # OpenRLHF seeds only the ranks, and this actor shuffles prompts.
        super().__init__(pretrain, strategy, *args, **kwargs)  # type: ignore[call-arg]
        if self.eval_dataloader:
            self.eval_dataloader.dataset.grade_only()


def _load_prompts(names: str, shares: str | None, strategy: DeepspeedStrategy, *args: Any, **options: Any) -> Dataset:
    """Returns the rows that OpenRLHF loads, or those of a Gymnasium environment's seeds."""
    if not names.startswith(SEEDS):
        return blending_datasets(names, shares, strategy, *args, **options)
    data = strategy.args.data
    rows = map(seed_row, seeds_in(names)[: data.max_samples])
    return Dataset.from_list([row | {data.input_key: row["problem"]} for row in rows])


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
