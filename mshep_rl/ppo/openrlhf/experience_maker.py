"""Pays the step rewards. Stock `compute_reward` (models/utils.py) can only put one scalar on the last token."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.errors import RewardError
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.shaping import Payment, Resolved, RolloutBatch, Shaping, advantages, baselines, pay, user_estimator
from mshep_rl.shaping.advantages import Array, Mask


class StepExperienceMaker(RemoteExperienceMaker):
    """Stock makes its per-token rewards: length penalties, the terminal reward's baseline and clip, and KL.

    We take them where it would hand them to its estimator, add the step rewards, and estimate for the whole batch.
    """

    rollouts: list[Rollout]
    payments: list[Payment]
    adjustments: dict[str, float]
    """Of the latest batch: what stock added to the mean response's reward."""

    def make_experience_batch(self, rollout_samples: list[Any]) -> list[Any]:
        self.take_facts(rollout_samples)
        experiences: list[Any] = super().make_experience_batch(rollout_samples)
        return experiences

    def take_facts(self, rollout_samples: list[Any]) -> None:
        """Works out what each rollout is due, and puts its terminal reward in the place of its correctness."""
        self.rollouts = [sample.labels[0] for sample in rollout_samples]
        if not all(isinstance(rollout, Rollout) for rollout in self.rollouts):
            raise RewardError("a rollout came without its steps and scores, so it cannot be paid")
        self.payments = []
        for group in self._groups(self.rollouts):
            if len({rollout.problem for rollout in group}) > 1:
                raise RewardError("OpenRLHF put responses to different problems in one group")
            facts = [replace(rollout.facts, step_ends=rollout.step_ends) for rollout in group]
            try:
                self.payments += pay(self.args.mshep.resolved.shaping, facts)
            except RewardError as error:
                raise type(error)(f"{error} (in a response to {group[0].problem[:60]!r})") from error
        for sample, rollout, payment in zip(rollout_samples, self.rollouts, self.payments, strict=True):
            sample.rewards, sample.labels = torch.tensor([payment.terminal]), [rollout.answer]

    def compute_advantages_and_returns(self, experiences: list[Any]) -> list[Any]:
        layout = _Layout(experiences)
        kls = layout.gather([batch.kl for batch in experiences]).sum(axis=1, dtype=float)  # Stock then discards them.
        self._stock_rewards: list[torch.Tensor] = []
        super().compute_advantages_and_returns(experiences)
        if len(self._stock_rewards) != len(experiences):
            raise RewardError(f"the estimator {self.advantage_estimator} did not hand over its rewards")
        self._record_adjustments(experiences, float(kls.sum()))

        penalised = torch.cat([batch.rewards for batch in experiences]).numpy()
        self._terminals: list[float] = penalised[np.argsort(layout.order)].tolist()
        from_stock = layout.gather(self._stock_rewards)
        paid = from_stock.sum(axis=1, dtype=float) + self.kl_ctl.value * kls
        self._paid_by_stock: list[float] = paid[np.argsort(layout.order)].tolist()
        step_rewards, credit = self._with_credit(self._step_rewards(layout.order, layout.mask), layout)
        rewards = from_stock + step_rewards
        estimated, returns = self._estimate(rewards, layout, experiences)
        estimated = advantages.whiten(estimated + credit, layout.mask, self.args.mshep.resolved.whiten)
        totals = torch.from_numpy(rewards.sum(axis=1)).split([len(batch.index) for batch in experiences])
        for batch, *made in zip(experiences, layout.scatter(estimated), layout.scatter(returns), totals, strict=True):
            batch.advantages, batch.returns, batch.info["return"] = made
        return experiences

    def get_advantages_and_returns(self, values: torch.Tensor, rewards: torch.Tensor, *_: Any) -> Any:
        return self.get_cumulative_returns(rewards), None

    def get_cumulative_returns(self, rewards: torch.Tensor, *_: Any) -> torch.Tensor:
        """Stock calls one of these two for each micro-batch in turn. What it makes of their results is replaced."""
        self._stock_rewards.append(rewards)
        return rewards

    def _step_rewards(self, order: list[int], mask: Mask) -> Array:
        """Returns all that the step rewards add to stock's rewards: themselves, and their change to the baseline."""
        shaping: Shaping = self.args.mshep.resolved.shaping
        rewards = [payment.steps for payment in self.payments]
        ends = [rollout.step_ends for rollout in self.rollouts]
        if shaping.baseline:
            columns: list[list[Any]] = [rewards, self._terminals, self._paid_by_stock]
            groups = zip(*map(self._groups, columns), strict=True)
            rewards = [row for group in groups for row in _beyond_stock(shaping, self.args.reward.clip_range, *group)]
            last_tokens = mask.sum(axis=1)[np.argsort(order)] - 1
            ends = [own or [int(last)] for own, last in zip(ends, last_tokens, strict=True)]
        return advantages.on_tokens([rewards[i] for i in order], [ends[i] for i in order], mask)

    def _with_credit(self, step_rewards: Array, layout: "_Layout") -> tuple[Array, Array]:
        """Returns the step rewards that the estimator gets, and the term that is added to its advantages.

        Together they give each step the credit that its payment states. Rewards alone cannot blame a first step. They
        stay out of an estimator that would distort them: one that discounts, or a user's, which may do anything.
        """
        credits = [self.payments[index].credit for index in layout.order]
        if all(credit is None for credit in credits):
            return step_rewards, np.zeros_like(step_rewards)
        ends = [self.rollouts[index].step_ends for index in layout.order]
        due = advantages.over_steps([credit or [] for credit in credits], ends, layout.mask)
        discounts = self.args.algo.advantage.gamma * self.args.algo.advantage.lambd < 1
        if discounts or self.args.mshep.resolved.shaping.advantage.user_estimator:
            return np.zeros_like(step_rewards), due
        return step_rewards, due - advantages.discounted_returns(step_rewards, 1.0)

    def _estimate(self, rewards: Array, layout: "_Layout", experiences: list[Any]) -> tuple[Array, Array]:
        """Returns the advantages before whitening, and the returns that a critic learns."""
        resolved: Resolved = self.args.mshep.resolved
        settings, ends = self.args.algo.advantage, [self.rollouts[index].step_ends for index in layout.order]
        gamma = advantages.rate(settings.gamma, resolved.clock, ends, layout.mask)
        lambda_ = advantages.rate(settings.lambd, resolved.clock, ends, layout.mask)
        values = None
        if self.advantage_estimator == "gae":
            values = layout.gather([batch.values for batch in experiences])
            estimated = advantages.gae(rewards, values, gamma, lambda_)
            returns = estimated + values
        else:
            estimated = returns = advantages.discounted_returns(rewards, gamma)
        if name := resolved.shaping.advantage.user_estimator:
            rows = np.argsort(layout.order)  # The function is promised each prompt's responses in a row.
            batch = RolloutBatch(
                rewards=rewards[rows],
                mask=layout.mask[rows],
                step_ends=[list(rollout.step_ends) for rollout in self.rollouts],
                group_size=self.args.rollout.n_samples_per_prompt,
                gamma=gamma[rows] if isinstance(gamma, np.ndarray) else gamma,
                lambda_=lambda_[rows] if isinstance(lambda_, np.ndarray) else lambda_,
                values=None if values is None else values[rows],
            )
            estimated = user_estimator.estimate(name, batch)[layout.order]
        return estimated, returns

    def _record_adjustments(self, experiences: list[Any], kl: float) -> None:
        penalised, count = torch.cat([batch.rewards for batch in experiences]), len(self.payments)
        self.adjustments = {
            "length_reward": (penalised.sum().item() - sum(payment.terminal for payment in self.payments)) / count,
            "kl_reward": -self.kl_ctl.value * kl / count + 0.0,
        }

    def _groups(self, items: list[Any]) -> list[list[Any]]:
        size = self.args.rollout.n_samples_per_prompt
        return [items[start : start + size] for start in range(0, len(items), size)]


def _beyond_stock(
    shaping: Shaping, clip: tuple[float, float], steps: list[list[float]], terminals: list[float], paid: list[float]
) -> list[list[float]]:
    """Stock has `paid` each response its terminal reward, less the baseline of those rewards alone, and clipped.

    That is taken back as it came: in float32, stock's z-score of equal rewards is their rounding error over 1e-9.
    What its clip would cut from the exact value stays cut.
    """
    estimator, no_steps = str(shaping.advantage.estimator), [list[float]() for _ in steps]
    exact = np.ravel(baselines.with_baseline(estimator, "total", no_steps, terminals))
    due = baselines.with_baseline(estimator, shaping.baseline or "total", steps, terminals)
    return baselines.joined(due, (exact.clip(*clip) - exact - paid).tolist())


class _Layout:
    """Moves between micro-batches, whose rows start with their prompts, and one array of the responses alone."""

    def __init__(self, experiences: list[Any]) -> None:
        self.order: list[int] = [index for batch in experiences for index in batch.index]
        """The rollout in each row. Micro-batches may be reordered."""
        self._actions: list[Mask] = [batch.action_mask.bool().numpy() for batch in experiences]
        lengths = np.concatenate([actions.sum(axis=1) for actions in self._actions])
        self.mask: Mask = np.arange(lengths.max()) < lengths[:, None]
        self._cuts = np.cumsum([len(actions) for actions in self._actions])[:-1]

    def gather(self, tensors: list[torch.Tensor]) -> Array:
        array = np.zeros(self.mask.shape, np.float32)
        for (rows, mask, actions), tensor in zip(self._parts(array), tensors, strict=True):
            rows[mask] = tensor.detach().float().numpy()[actions]
        return array

    def scatter(self, array: Array) -> list[torch.Tensor]:
        tensors = []
        for rows, mask, actions in self._parts(array):
            part = np.zeros(actions.shape, np.float32)
            part[actions] = rows[mask]
            tensors.append(torch.from_numpy(part))
        return tensors

    def _parts(self, array: Array) -> list[tuple[Array, Mask, Mask]]:
        return list(zip(np.split(array, self._cuts), np.split(self.mask, self._cuts), self._actions, strict=True))
