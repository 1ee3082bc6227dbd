"""Our trainers, with an experience maker that saves each live batch, and what other makers would make of it."""

import copy
import random
from pathlib import Path

import torch
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.ppo.openrlhf import trainer
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker


class Shifted(StepExperienceMaker):
    """The fault that the test must catch: each step reward one token early."""

    def _step_rewards(self, order, mask):
        return torch.from_numpy(super()._step_rewards(order, mask)).roll(-1, dims=1).numpy() * mask


class AuditedMaker(StepExperienceMaker):
    def split_rollout_samples(self, rollout_samples):
        micro_batches = super().split_rollout_samples(rollout_samples)
        random.Random(0).shuffle(micro_batches)  # As dynamic batching may.
        return micro_batches

    def compute_advantages_and_returns(self, experiences):
        saved = {}
        if self.advantage_estimator == "gae":
            saved["stock"] = self._made_by(RemoteExperienceMaker, experiences)
            saved["shifted"] = self._made_by(Shifted, experiences)
            for name, kind in (("stock", RemoteExperienceMaker), ("ours", StepExperienceMaker)):
                saved[f"{name}, discounted"] = self._made_by(kind, experiences, gamma=0.9, lambd=0.8)
                saved[f"{name}, reinforce"] = self._made_by(kind, experiences, gamma=0.9, estimator="reinforce")
        saved["ours"] = super().compute_advantages_and_returns(experiences)  # What PPO then trains on.
        made = {name: [vars(experience) for experience in batches] for name, batches in saved.items()}
        folder = Path(self.args.ckpt.output_dir).parent
        path = folder / f"audit-{len(list(folder.glob('audit-*'))) + 1}.pt"
        torch.save({"made": made, "rollouts": self.rollouts}, path)
        return saved["ours"]

    def _made_by(self, kind, experiences, **advantage):
        strategy = copy.deepcopy(self.strategy)
        vars(strategy.args.algo.advantage).update(advantage)
        maker = kind(None, None, None, None, self.kl_ctl, strategy, self.tokenizer)
        maker.rollouts, maker.payments = self.rollouts, self.payments
        return maker.compute_advantages_and_returns(copy.deepcopy(experiences))


class AuditedTrainer(trainer.StepTrainer):
    experience_maker_class = AuditedMaker


class AuditedTrainingActor(trainer.StepTrainingActor):
    experience_maker_class = AuditedMaker


class AuditedTrainerAsync(trainer.StepTrainerAsync):
    training_actor_class = AuditedTrainingActor
