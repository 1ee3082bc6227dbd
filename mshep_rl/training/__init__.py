"""SFT (`sft`) and the training of PRMs and ORMs (`reward_model`), which `fit` runs on transformers' Trainer.

Only `sft` loads torch when it is imported.
"""

from mshep_rl.training.settings import OrmTraining, PrmTraining, Training

__all__ = ["OrmTraining", "PrmTraining", "Training"]
