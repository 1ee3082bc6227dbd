"""OpenRLHF's sampler, which here fills each batch, sends the tokenizer by name, and can repeat a run."""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.trainer.ray import vllm_engine
from openrlhf.utils.utils import get_tokenizer

from mshep_rl.ppo.rollout import Assignment

_RAYS_OWN_SLOTS = 1000
"""How many calls Ray lets an asynchronous actor run at once, unless it is told otherwise."""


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


class WholeBatchGenerator(SamplesGenerator):
    def __init__(self, stock: SamplesGenerator) -> None:
        super().__init__(
            stock.strategy, stock.prompts_dataloader, stock.eval_dataloader, stock.tokenizer, stock.vllm_engines
        )

    def _generate_vllm(self, dataloader_iter: Any, num_prompts: int, **options: Any) -> tuple[Any, ...]:
        """Generates `num_prompts` at a time until there is a batch.

        Stock's `generate_samples` generates once, so a smaller `--rollout.vllm_generate_batch_size` becomes the batch.
        """
        group = options.get("n_samples_per_prompt", self.args.rollout.n_samples_per_prompt)
        wanted = max(num_prompts, self.args.rollout.batch_size)
        rollouts, consumed, exhausted = list[Any](), 0, False
        while not exhausted and (missing := wanted - len(rollouts) // group):
            more, drawn, exhausted = super()._generate_vllm(dataloader_iter, min(num_prompts, missing), **options)
            rollouts += more
            consumed += drawn
        return rollouts, consumed, exhausted


class StepSamplesGenerator(WholeBatchGenerator):
    def __init__(self, stock: SamplesGenerator) -> None:
        super().__init__(stock)
        self.tokenizer = TokenizerByName(self.args.actor.model_name_or_path, not self.args.data.disable_fast_tokenizer)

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


def make_room_in_engines(prompts: int) -> None:
    """Lets an engine take so many prompts at once, and still answer other calls.

    Each prompt holds one of its actor's slots, and stock's `RolloutRayActor` has only Ray's own. A paused engine whose
    slots are full could never be told to go on.
    """
    engine = vllm_engine.RolloutRayActor.__ray_actor_class__
    vllm_engine.RolloutRayActor = ray.remote(max_concurrency=prompts + _RAYS_OWN_SLOTS)(engine)


def _digest(group: list[Any]) -> bytes:
    return hashlib.sha256(b"".join(rollout.sequences.numpy().tobytes() for rollout in group)).digest()
