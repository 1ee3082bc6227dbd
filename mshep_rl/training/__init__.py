"""SFT, PRM and ORM training on transformers' Trainer. The settings import without torch."""

from mshep_rl.training.settings import OrmTraining, PrmTraining, Training

__all__ = ["OrmTraining", "PrmTraining", "Training"]
