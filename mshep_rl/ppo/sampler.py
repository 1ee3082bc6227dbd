"""OpenRLHF's sampler, which here sends the tokenizer by name, and hands on only batches that the ranks can share."""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.utils.logging_utils import init_logger
from openrlhf.utils.utils import get_tokenizer

from mshep_rl.ppo import batches
from mshep_rl.ppo.rollout import Assignment
from mshep_rl.ppo.upstream import dotted_flags

logger = init_logger(__name__)  # Ours would print nothing in a Ray worker.


@dataclass(frozen=True)
class TokenizerByName:
    """Unpickles as the tokenizer, which each engine loads once. Stock pickles all of it anew for every prompt."""

    name: str
    use_fast: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _tokenizer, (self.name, self.use_fast)


@cache
def _tokenizer(name: str, use_fast: bool) -> Any:
    return get_tokenizer(name, None, "left", use_fast=use_fast)


class StepSamplesGenerator(SamplesGenerator):
    def __init__(self, stock: SamplesGenerator) -> None:
        args = stock.args
        tokenizer = TokenizerByName(args.actor.model_name_or_path, not args.data.disable_fast_tokenizer)
        super().__init__(stock.strategy, stock.prompts_dataloader, stock.eval_dataloader, tokenizer, stock.vllm_engines)

    def generate_samples(self, **options: Any) -> tuple[Any, ...]:
        """An episode's last batch may be short. With dynamic filtering, its size is known only here."""
        rollouts, *rest = super().generate_samples(**options)
        group = self.args.rollout.n_samples_per_prompt
        prompts = len(rollouts) // group
        if (kept := batches.usable(prompts, dotted_flags(self.args))) < prompts:
            logger.warning(
                f"Left out {prompts - kept} of the {prompts} prompts in this episode's last batch, "
                "since the ranks could not share them evenly."
            )
        return rollouts[: kept * group], *rest

    def _generate_vllm(self, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        """Ray hands the groups back in any order. For a run that is to repeat, their tokens decide it."""
        rollouts, *rest = super()._generate_vllm(*arguments, **options)
        if self.args.mshep.rollout.repeatable:
            size = options.get("n_samples_per_prompt", self.args.rollout.n_samples_per_prompt)
            groups = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
            rollouts = [rollout for group in sorted(groups, key=_digest) for rollout in group]
        return rollouts, *rest

    def _dispatch_prompts_to_vllm(self, prompts: list[str], labels: list[Any], **options: Any) -> list[Any]:
        """For a run that is to repeat, the engine starts only once it has every request."""
        if not (isinstance(labels[0], Assignment) and labels[0].settings.repeatable):
            return list(super()._dispatch_prompts_to_vllm(prompts, labels, **options))
        (engine,) = self.vllm_engines
        ray.get(engine.pause_generation.remote())
        rollouts = super()._dispatch_prompts_to_vllm(prompts, labels, **options)
        requests = len(prompts) * options.get("n_samples_per_prompt", self.args.rollout.n_samples_per_prompt)
        while ray.get(engine.get_num_unfinished_requests.remote()) < requests:
            if ray.wait(rollouts, timeout=0.005)[0]:  # One has failed.
                break
        ray.get(engine.resume_generation.remote())
        return list(rollouts)


def _digest(group: list[Any]) -> bytes:
    return hashlib.sha256(b"".join(rollout.sequences.numpy().tobytes() for rollout in group)).digest()
