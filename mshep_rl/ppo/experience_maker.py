"""Pays the step rewards. Stock `compute_reward` (models/utils.py) can only put one scalar on the last token."""

from statistics import fmean
from typing import Any

import torch
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.errors import RewardError
from mshep_rl.ppo.rollout import Facts
from mshep_rl.shaping import Shaping, step_rewards, terminal_reward, token_rewards


class StepExperienceMaker(RemoteExperienceMaker):
    """Adds step rewards to stock's per-token rewards just before stock's own advantage estimator runs."""

    metrics: dict[str, float]
    """Of the latest batch."""

    def make_experience_batch(self, rollout_samples: list[Any]) -> list[Any]:
        shaping: Shaping = self.args.mshep_shaping
        facts = [Facts.pop_from(sample.info) for sample in rollout_samples]
        rewards = [step_rewards(shaping.step, fact.step_scores) for fact in facts]
        terminals = [
            terminal_reward(
                shaping.terminal,
                correct=fact.correct,
                answered=fact.answered,
                orm_score=fact.orm_scores[0] if fact.orm_scores else None,
            )
            for fact in facts
        ]
        self._paid = []
        for sample, fact, reward, terminal in zip(rollout_samples, facts, rewards, terminals, strict=True):
            sample.rewards = torch.tensor([terminal])
            ends = fact.step_ends if shaping.needs_prm else []
            self._paid.append(token_rewards(reward, ends, int(sample.action_mask.sum())))
        self.metrics = _metrics(facts, rewards, terminals)
        experiences: list[Any] = super().make_experience_batch(rollout_samples)
        return experiences

    def compute_advantages_and_returns(self, experiences: list[Any]) -> list[Any]:
        paid = [self._on_tokens(experience) for experience in experiences]
        # Stock hands its estimators a micro-batch's tensors but not the micro-batch, so its mask identifies it.
        self._unpaid = {id(batch.action_mask): rewards for batch, rewards in zip(experiences, paid, strict=True)}
        experiences = super().compute_advantages_and_returns(experiences)
        if self._unpaid:
            raise RewardError(f"the estimator {self.advantage_estimator} did not take the step rewards")
        for experience, rewards in zip(experiences, paid, strict=True):
            experience.info["return"] = experience.info["return"] + rewards.sum(dim=-1)
        return experiences

    def get_advantages_and_returns(
        self, values: torch.Tensor, rewards: torch.Tensor, action_mask: torch.Tensor, gamma: float, lambd: float
    ) -> Any:
        rewards = rewards + self._unpaid.pop(id(action_mask))
        return super().get_advantages_and_returns(values, rewards, action_mask, gamma, lambd)

    def get_cumulative_returns(self, rewards: torch.Tensor, action_mask: torch.Tensor, gamma: float) -> Any:
        return super().get_cumulative_returns(rewards + self._unpaid.pop(id(action_mask)), action_mask, gamma)

    def _on_tokens(self, experience: Any) -> torch.Tensor:
        """A micro-batch's step rewards (B, T − 1). The k-th set entry of a row's action mask is response token k."""
        rewards = torch.zeros(experience.action_mask.shape)
        for row, index in enumerate(experience.index):  # Micro-batches may be reordered.
            rewards[row, experience.action_mask[row].bool()] = torch.tensor(self._paid[index])
        return rewards


def _metrics(facts: list[Facts], rewards: list[list[float]], terminals: list[float]) -> dict[str, float]:
    """Means over a batch's responses, and two counts."""
    metrics = {
        "accuracy": fmean(fact.correct for fact in facts),
        "no_answer": fmean(not fact.answered for fact in facts),
        "steps": fmean(len(fact.step_ends) for fact in facts),
        "step_reward": fmean(map(sum, rewards)),
        "terminal_reward": fmean(terminals),
        "steps_paid": sum(reward != 0 for row in rewards for reward in row),
        "grader_timeouts": sum(fact.grader_timeout for fact in facts),
    }
    if scores := [score for fact in facts for score in fact.step_scores]:
        metrics["step_score"] = fmean(scores)
    return {f"mshep/{name}": value for name, value in metrics.items()}
