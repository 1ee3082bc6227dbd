"""Our trainers, with an experience maker that saves each live batch, and what other makers would make of it.

The policy's ranks save what their loss is given.
"""

import copy
import json
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.ppo.openrlhf import ranks, trainer
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker


class Shifted(StepExperienceMaker):
    """The fault that the test must catch: each step reward one token early."""

    def _step_rewards(self, openrlhf, layout):
        return np.roll(super()._step_rewards(openrlhf, layout), -1, axis=1) * layout.mask


class AuditedMaker(StepExperienceMaker):
    def split_rollout_samples(self, rollout_samples):
        micro_batches = super().split_rollout_samples(rollout_samples)
        random.Random(0).shuffle(micro_batches)  # As dynamic batching may.
        return micro_batches

    def compute_advantages_and_returns(self, experiences):
        saved = {}
        if self.advantage_estimator == "gae":
            saved["openrlhf"] = self._made_by(RemoteExperienceMaker, experiences)
            saved["shifted"] = self._made_by(Shifted, experiences)
            for name, kind in (("openrlhf", RemoteExperienceMaker), ("ours", StepExperienceMaker)):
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
        strategy.args.mshep = with_advantage(strategy.args.mshep, **vars(strategy.args.algo.advantage))
        maker = kind(None, None, None, None, self.kl_ctl, strategy, self.tokenizer)
        maker.rollouts, maker.rewards = self.rollouts, self.rewards
        return maker.compute_advantages_and_returns(copy.deepcopy(experiences))


def with_advantage(rewards, estimator, gamma, lambd, **_):
    """Returns the settings with these values in the shaping config, from which our maker reads them."""
    shaping = rewards.resolved.shaping
    advantage = shaping.advantage.model_copy(update={"estimator": estimator, "gamma": gamma, "lambda_": lambd})
    resolved = replace(rewards.resolved, shaping=shaping.model_copy(update={"advantage": advantage}))
    return replace(rewards, resolved=resolved)


class AuditedPolicyModelActor(ranks.PolicyModelActor):
    def init_model_from_pretrained(self, *args, **kwargs):
        super().init_model_from_pretrained(*args, **kwargs)
        self.actor.register_forward_pre_hook(self._note_the_sequences)
        self.trainer.actor_loss_fn.register_forward_pre_hook(self._save_the_advantages, with_kwargs=True)

    def _note_the_sequences(self, _, arguments):
        self._sequences = arguments[0]

    def _save_the_advantages(self, _, arguments, options):
        folder = Path(self.strategy.args.ckpt.output_dir).parent
        iteration = len(list(folder.glob("audit-*")))
        with (folder / f"loss-{os.getpid()}.jsonl").open("a") as file:
            for ids, advantages, mask in zip(self._sequences, arguments[2], options["action_mask"].bool(), strict=True):
                row = {"ids": ids[1:][mask].tolist(), "advantages": advantages[mask].tolist()}
                file.write(json.dumps(row | {"iteration": iteration}) + "\n")


class AuditedTrainer(trainer.StepTrainer):
    experience_maker_class = AuditedMaker


class AuditedTrainingActor(trainer.StepTrainingActor):
    experience_maker_class = AuditedMaker


class AuditedTrainerAsync(trainer.StepTrainerAsync):
    training_actor_class = AuditedTrainingActor
