"""OpenRLHF's PPO trainer, given our prompt dataset and experience maker. The loop stays its own."""

import json
from pathlib import Path
from typing import Any

import ray
from openrlhf.trainer import ppo_trainer

from mshep_rl.ppo.experience_maker import StepExperienceMaker
from mshep_rl.ppo.prompts import ProblemDataset
from mshep_rl.ppo.rollout import METRICS_FILE


class StepTrainer(ppo_trainer.PPOTrainer.__ray_actor_class__):
    experience_maker_class = StepExperienceMaker

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # ppo_trainer.py builds both by these global names. This runs in the trainer's own process.
        ppo_trainer.PromptDataset = ProblemDataset
        ppo_trainer.RemoteExperienceMaker = self.experience_maker_class
        super().__init__(*args, **kwargs)

    def train_step(self, rollout_samples: list[Any], global_step: int) -> tuple[dict[str, Any], int]:
        status, global_step = super().train_step(rollout_samples, global_step)
        status |= self.experience_maker.metrics  # From here they reach OpenRLHF's loggers.
        figures = {name: value for name, value in status.items() if isinstance(value, int | float)}
        folder = Path(self.args.ckpt.output_dir)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / METRICS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"iteration": global_step, **figures}) + "\n")
        return status, global_step


def install(trainer: type = StepTrainer) -> None:
    """Stock `train` imports `PPOTrainer` by name when it is called."""
    ppo_trainer.PPOTrainer = ray.remote(trainer)
