"""Our launcher, with an experience maker that also saves what the stock one makes of each live batch."""

import copy
import random
from pathlib import Path

import torch
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.ppo import trainer
from mshep_rl.ppo.experience_maker import StepExperienceMaker


class Shifted(StepExperienceMaker):
    """The fault that the test must catch: each step reward one token early."""

    def _on_tokens(self, experience):
        return super()._on_tokens(experience).roll(-1, dims=1)


class AuditedMaker(StepExperienceMaker):
    batches = 0

    def split_rollout_samples(self, rollout_samples):
        micro_batches = super().split_rollout_samples(rollout_samples)
        random.Random(0).shuffle(micro_batches)  # As dynamic batching may.
        return micro_batches

    def compute_advantages_and_returns(self, experiences):
        saved = {
            "stock": self._made_by(RemoteExperienceMaker, experiences),
            "shifted": self._made_by(Shifted, experiences),
        }
        for name, kind in (("stock", RemoteExperienceMaker), ("ours", StepExperienceMaker)):
            saved[f"{name}, discounted"] = self._made_by(kind, experiences, gamma=0.9, lambd=0.8)
            saved[f"{name}, reinforce"] = self._made_by(kind, experiences, gamma=0.9, estimator="reinforce")
        saved["ours"] = super().compute_advantages_and_returns(experiences)  # What PPO then trains on.
        self.batches += 1
        plain = {name: [vars(experience) for experience in made] for name, made in saved.items()}
        torch.save(plain, Path(self.args.ckpt.output_dir).with_name(f"audit-{self.batches}.pt"))
        return saved["ours"]

    def _made_by(self, kind, experiences, **advantage):
        strategy = copy.deepcopy(self.strategy)
        vars(strategy.args.algo.advantage).update(advantage)
        maker = kind(None, None, None, None, self.kl_ctl, strategy, self.tokenizer)
        maker._paid = self._paid
        return maker.compute_advantages_and_returns(copy.deepcopy(experiences))


class AuditedTrainer(trainer.StepTrainer):
    experience_maker_class = AuditedMaker
