"""The trainer and the agent of ppo_iteration.py, which switch between OpenRLHF's own code and ours."""

import os
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from openrlhf.cli import train_ppo_ray
from openrlhf.trainer.ppo_trainer import BasePPOTrainer
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.trainer.ray.vllm_engine import _load_agent_executor
from openrlhf.utils.agent import SingleTurnAgentExecutor

from benchmarks.ppo_iteration import AGENT_VARIABLE
from mshep_rl.config import shipped
from mshep_rl.data import write_json
from mshep_rl.ppo.agent import StepAgentExecutor
from mshep_rl.ppo.openrlhf import trainer
from mshep_rl.ppo.rollout import Assignment, RolloutSettings
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.scorer import Item

ARMS = ("OpenRLHF", "OpenRLHF again", "our bookkeeping", "with the PRM")
WARM_UP, ROUNDS = 2, 32


class AgentExecutor(StepAgentExecutor):
    def __init__(self) -> None:
        super().__init__()
        if AGENT_VARIABLE in os.environ:
            self._openrlhf = _load_agent_executor(os.environ[AGENT_VARIABLE])
        else:
            self._openrlhf = SingleTurnAgentExecutor(str(shipped("reward_models") / "outcome_reward.py"))

    async def execute(self, *args: Any, **kwargs: Any) -> Any:
        ours = isinstance(kwargs["label"], Assignment)
        return await (super().execute if ours else self._openrlhf.execute)(*args, **kwargs)

    async def _ask_scorer(self, kind: Kind, settings: RolloutSettings, item: Item) -> list[float]:
        """Returns constant scores if there is no server, so that one arm times our bookkeeping alone."""
        return await super()._ask_scorer(kind, settings, item) if settings.urls[kind] else [0.25] * len(item[1])


class TimedTrainer(trainer.StepTrainer):
    experience_maker: Any

    def fit(self) -> None:
        self.init_checkpoint_states()
        groups = (self.actor_model_group, self.critic_model_group, None, self.reference_model_group)
        self._ours = self.experience_maker
        self._openrlhf = RemoteExperienceMaker(*groups, self.kl_ctl, self.strategy, self.tokenizer)
        prompts, seconds = iter(self.prompts_dataloader), {arm: list[float]() for arm in ARMS}
        for turn in range(WARM_UP + ROUNDS):
            batch, generated = list(islice(prompts, self.args.rollout.batch_size)), []
            for arm in ARMS[turn % len(ARMS) :] + ARMS[: turn % len(ARMS)]:
                relabelled = [(source, text, [_label(arm, label)], images) for source, text, (label,), images in batch]
                started = time.perf_counter()
                samples = self._iterate(arm, relabelled, turn)
                if turn >= WARM_UP:
                    seconds[arm].append(time.perf_counter() - started)
                generated.append(sorted(sample.sequences[0].tolist() for sample in samples))
            if any(rollouts != generated[0] for rollouts in generated):
                raise RuntimeError("the arms generated different rollouts")
        write_json(Path(self.args.ckpt.output_dir) / "seconds.json", seconds)

    def _iterate(self, arm: str, batch: list[Any], turn: int) -> list[Any]:
        is_theirs = arm.startswith("OpenRLHF")
        sampler = SamplesGenerator if is_theirs else trainer.StepSamplesGenerator
        options = {"dynamic_filtering": False, **self.generate_kwargs}
        samples: list[Any] = sampler._generate_vllm(self.samples_generator, iter(batch), len(batch), **options)[0]
        self.experience_maker = self._openrlhf if is_theirs else self._ours
        (BasePPOTrainer if is_theirs else trainer.StepTrainer).train_step(self, samples, turn)
        return samples


def _label(arm: str, label: Assignment) -> Any:
    if arm == "our bookkeeping":
        return replace(label, settings=replace(label.settings, urls={"prm": ()}))
    return label.row.answer if arm.startswith("OpenRLHF") else label


def install() -> None:
    trainer.install(TimedTrainer)
    create = train_ppo_ray.create_vllm_engines
    train_ppo_ray.create_vllm_engines = lambda *args, **kwargs: create(*args, **kwargs | {"agent_func_path": __file__})
