"""SFT, PRM and ORM training on transformers' Trainer.

- `settings` holds the keys of each kind of training, and `reports` what each returns.
- `sft` fine-tunes a generator.
- `reward_model` trains a PRM or an ORM. `preparation` makes its examples, and `validation` measures it.
- `fit` runs the Trainer for both, with `examples` (one file for all ranks), `checkpoints` and `zero` (DeepSpeed).

Only `sft` and `fit` load torch when they are imported.
"""

from mshep_rl.training.settings import OrmTraining, PrmTraining, Training

__all__ = ["OrmTraining", "PrmTraining", "Training"]
