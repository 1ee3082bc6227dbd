"""Our part of the sampler that sends prompts to the engines, and turns their replies into experiences."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

import ray
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.utils.utils import get_tokenizer

from mshep_rl.config import RawConfig
from mshep_rl.models import Tokenizer
from mshep_rl.ppo import servers
from mshep_rl.ppo.metrics import EVAL_SUCCESS, Metrics
from mshep_rl.ppo.openrlhf import whole_batches
from mshep_rl.ppo.rollout import Assignment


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
