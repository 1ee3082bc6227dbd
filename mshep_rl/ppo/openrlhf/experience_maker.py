"""Where the step rewards enter PPO.

OpenRLHF's `compute_reward` (models/utils.py) can only put one scalar on a response's last token. So each batch takes
four steps:

1. The shaping config turns each group's facts into step rewards and a terminal reward.
2. OpenRLHF takes the terminal reward as its scalar, and applies its length penalties, baseline, clip and KL.
3. We catch those per-token rewards on their way to its estimator, and add each step's reward at the step's last token.
4. We estimate the advantages from the sum, since OpenRLHF's estimators have no step clock.

An agent's observations are left out of every array here, so nothing is paid on them, and nothing decays across them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

from mshep_rl.errors import RewardError
from mshep_rl.ppo.metrics import RewardedBatch
from mshep_rl.ppo.openrlhf.recording import LossInputs
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.ppo.sizes import has_critic
from mshep_rl.shaping import Resolved, ResponseRewards, RolloutBatch, advantages, pay
from mshep_rl.shaping.advantages import Array, Mask

T = TypeVar("T")


@dataclass(frozen=True)
class _OpenRlhfRewards:
    """What OpenRLHF has made of a batch's terminal rewards. The lists are in the rollouts' order."""

    per_token: Array
    """The rewards that it would hand to its estimator, as a layout's rows."""
    kl: Array
    """Each token's KL, before its coefficient, as a layout's rows."""
    penalised: list[float]
    """Each terminal reward after the length penalties."""
    baselined: list[float]
    """Each terminal reward after the baseline and the clip too."""
    length_reward: float
    """What the length penalties added to the mean response's reward."""
    kl_reward: float
    """What the KL penalty added to the mean response's reward."""


class StepExperienceMaker(RemoteExperienceMaker):
    """OpenRLHF's experience maker, with step rewards."""

    rollouts: list[Rollout]
    rewards: list[ResponseRewards]
    """The shaped rewards of each of the `rollouts`."""
    last_batch: RewardedBatch
    """The finished batch, for the trainer to log."""
    loss_inputs: LossInputs
    """The same batch token by token, for the trainer to save a sample of."""

    @property
    def resolved(self) -> Resolved:
        """The shaping config, from which every shaping value is read."""
        resolved: Resolved = self.args.mshep.resolved
        return resolved

    def make_experience_batch(self, rollout_samples: list[Experience]) -> list[Experience]:
        """Shapes the rewards, and gives OpenRLHF each terminal reward in the place of the response's correctness."""
        self.rollouts = [sample.labels[0] for sample in rollout_samples]
        if not all(isinstance(rollout, Rollout) for rollout in self.rollouts):
            raise RewardError("a rollout came without its steps and scores, so it cannot be rewarded")
        self.rewards = [reward for group in self._groups(self.rollouts) for reward in self._shape(group)]
        for sample, rollout, reward in zip(rollout_samples, self.rollouts, self.rewards, strict=True):
            sample.rewards = torch.tensor([reward.terminal])
            sample.labels = [rollout.answer]
        return list(super().make_experience_batch(rollout_samples))

    def _shape(self, group: Sequence[Rollout]) -> list[ResponseRewards]:
        if len({rollout.problem for rollout in group}) > 1:
            raise RewardError("OpenRLHF put responses to different problems in one group")
        try:
            return pay(self.resolved.shaping, [rollout.facts for rollout in group])
        except RewardError as error:
            raise type(error)(f"{error} (in a response to {group[0].problem[:60]!r})") from error

    def compute_advantages_and_returns(self, experiences: list[Experience]) -> list[Experience]:
        """Sets each micro-batch's advantages and returns. OpenRLHF calls this once the models have read the batch."""
        layout = _Layout(experiences, self.rollouts)
        openrlhf = self._openrlhf_rewards(experiences, layout)
        all_step_rewards = self._step_rewards(openrlhf, layout)
        step_rewards, credit = self._with_credit(all_step_rewards, layout)
        token_rewards = openrlhf.per_token + step_rewards  # Here the step rewards enter.
        estimated, returns = self._estimate(token_rewards, experiences, layout)
        whitened = advantages.whiten(estimated + credit, layout.mask, self.resolved.whiten)

        totals = torch.from_numpy(token_rewards.sum(axis=1)).split([len(batch.index) for batch in experiences])
        parts = zip(experiences, layout.scatter(whitened), layout.scatter(returns), totals, strict=True)
        for batch, its_advantages, its_returns, its_totals in parts:
            batch.advantages = its_advantages
            batch.returns = its_returns
            batch.info["return"] = its_totals
            # OpenRLHF logs the terminal reward here, and its users read it as the sum of an agent's rewards.
            paid_by_turn = [sum(self.rewards[index].turns or ()) for index in batch.index]
            batch.info["reward"] = batch.info["reward"] + torch.tensor(paid_by_turn)
        self.last_batch = RewardedBatch(
            self.rollouts, self.rewards, length_reward=openrlhf.length_reward, kl_reward=openrlhf.kl_reward
        )
        self.loss_inputs = LossInputs(
            experiences=experiences,
            order=layout.order,
            rollouts=self.rollouts,
            rewards=self.rewards,
            penalised=openrlhf.penalised,
            token_rewards=token_rewards,
            withheld=all_step_rewards - step_rewards,
            credit=credit,
            kl=openrlhf.kl,
            kl_coefficient=self.kl_ctl.value,
        )
        return experiences

    def _openrlhf_rewards(self, experiences: list[Experience], layout: "_Layout") -> _OpenRlhfRewards:
        """Runs OpenRLHF's own method, and returns the rewards that it hands to the next two."""
        token_kl = layout.gather([batch.kl for batch in experiences])  # OpenRLHF then discards it.
        kl = token_kl.sum(axis=1, dtype=float)
        self._caught: list[torch.Tensor] = []
        super().compute_advantages_and_returns(experiences)
        if len(self._caught) != len(experiences):
            raise RewardError(f"the estimator {self.advantage_estimator} did not hand over its rewards")

        per_token = layout.gather(self._caught)
        penalised = torch.cat([batch.rewards for batch in experiences])
        without_kl = per_token.sum(axis=1, dtype=float) + self.kl_ctl.value * kl
        length_penalties = penalised.sum().item() - sum(reward.terminal for reward in self.rewards)
        return _OpenRlhfRewards(
            per_token=per_token,
            kl=token_kl,
            penalised=penalised.numpy()[layout.rows].tolist(),
            baselined=without_kl[layout.rows].tolist(),
            length_reward=length_penalties / len(self.rewards),
            kl_reward=-self.kl_ctl.value * float(kl.sum()) / len(self.rewards) + 0.0,  # Adding 0.0 turns -0.0 into 0.0.
        )

    def get_advantages_and_returns(
        self, values: torch.Tensor, rewards: torch.Tensor, *_: object
    ) -> tuple[torch.Tensor, None]:
        """Catches a micro-batch's rewards, in place of OpenRLHF's GAE. What it makes of the result is replaced."""
        self._caught.append(rewards)
        return rewards, None

    def get_cumulative_returns(self, rewards: torch.Tensor, *_: object) -> torch.Tensor:
        """Catches a micro-batch's rewards, in place of OpenRLHF's other estimators."""
        self._caught.append(rewards)
        return rewards

    def _step_rewards(self, openrlhf: _OpenRlhfRewards, layout: "_Layout") -> Array:
        """Returns all that the step rewards add to each token: themselves, and their change to a group's baseline."""
        rewards = [reward.counted for reward in self.rewards]
        ends = layout.step_ends
        if self.resolved.shaping.baseline:
            groups = zip(
                self._groups(rewards), self._groups(openrlhf.penalised), self._groups(openrlhf.baselined), strict=True
            )
            rewards = [row for group in groups for row in self._with_baseline(*group)]
            # A response with no step takes its share of the baseline on its last token.
            last_tokens = layout.mask.sum(axis=1) - 1
            ends = [own or [int(last)] for own, last in zip(ends, last_tokens, strict=True)]
        return advantages.on_tokens(layout.in_rows(rewards), ends, layout.mask) + self._carried(layout)

    def _carried(self, layout: "_Layout") -> Array:
        """Returns the rewards that only carry the credit of `blame`. They add up to 0, and so need no baseline."""
        carried = [np.subtract(reward.steps, reward.counted).tolist() for reward in self.rewards]
        return advantages.on_tokens(layout.in_rows(carried), layout.step_ends, layout.mask)

    def _with_baseline(
        self, steps: list[list[float]], penalised: list[float], baselined: list[float]
    ) -> list[list[float]]:
        """Returns what each step of a group must get, on top of the `baselined` terminal rewards that OpenRLHF gave.

        OpenRLHF's baseline knows only the terminal rewards, so it is taken back as it came: in float32, its z-score of
        equal rewards is their rounding error over 1e-9. What its clip would cut from the exact value stays cut.
        """
        shaping = self.resolved.shaping
        estimator = str(shaping.advantage.estimator)
        no_steps = [list[float]() for _ in steps]
        exact = np.ravel(advantages.with_baseline(estimator, "total", no_steps, penalised))
        clipped_away = exact.clip(*self.args.reward.clip_range) - exact
        due = advantages.with_baseline(estimator, shaping.baseline or "total", steps, penalised)
        return advantages.joined(due, (clipped_away - baselined).tolist())

    def _with_credit(self, step_rewards: Array, layout: "_Layout") -> tuple[Array, Array]:
        """Returns the step rewards that the estimator gets, and the term that is added to its advantages.

        Together they give each step the credit that `blame` assigns it. Rewards alone cannot blame a first step. They
        stay out of an estimator that would distort them: one that discounts, or a user's, which may do anything.
        """
        if all(reward.credit is None for reward in self.rewards):
            return step_rewards, np.zeros_like(step_rewards)
        credits = layout.in_rows([reward.credit or [] for reward in self.rewards])
        due = advantages.over_steps(credits, layout.step_ends, layout.mask)
        discounts = self.resolved.gamma * self.resolved.lambda_ < 1
        if discounts or self.resolved.shaping.advantage.user_estimator:
            return step_rewards - self._carried(layout), due
        return step_rewards, due - advantages.discounted_returns(self._carried(layout), 1.0)

    def _estimate(self, rewards: Array, experiences: list[Experience], layout: "_Layout") -> tuple[Array, Array]:
        """Returns the advantages before whitening, and the returns that a critic learns."""
        resolved = self.resolved
        gamma = advantages.rate(resolved.gamma, resolved.clock, layout.step_ends, layout.mask)
        lambda_ = advantages.rate(resolved.lambda_, resolved.clock, layout.step_ends, layout.mask)
        values = None
        if has_critic(resolved.to_flags()):  # A user's estimator may have one too.
            values = layout.gather([batch.values for batch in experiences])
            estimated = advantages.gae(rewards, values, gamma, lambda_)
            returns = estimated + values
        else:
            estimated = returns = advantages.discounted_returns(rewards, gamma)

        users_function = resolved.shaping.advantage.user_estimator
        if users_function:
            rows = layout.rows  # The function is promised each prompt's responses one after another.
            batch = RolloutBatch(
                rewards=rewards[rows],
                mask=layout.mask[rows],
                step_ends=[rollout.step_ends for rollout in self.rollouts],
                group_size=self.args.rollout.n_samples_per_prompt,
                gamma=gamma[rows] if isinstance(gamma, np.ndarray) else gamma,
                lambda_=lambda_[rows] if isinstance(lambda_, np.ndarray) else lambda_,
                values=None if values is None else values[rows],
            )
            estimated = advantages.users_advantages(users_function, batch)[layout.order]
        return estimated, returns

    def _groups(self, items: list[T]) -> list[list[T]]:
        """Cuts a list with an item for each rollout into the groups that answer one prompt."""
        size = self.args.rollout.n_samples_per_prompt
        return [items[start : start + size] for start in range(0, len(items), size)]


class _Layout:
    """Moves between micro-batches, whose rows start with their prompts, and one [rollouts, tokens] array of responses.

    The array's rows follow the micro-batches, which OpenRLHF may have reordered.
    """

    def __init__(self, experiences: list[Experience], rollouts: list[Rollout]) -> None:
        self.order: list[int] = [index for batch in experiences for index in batch.index]
        """The rollout in each row."""
        self.rows = np.argsort(self.order)
        """The row of each rollout."""
        self.step_ends = self.in_rows([rollout.step_ends for rollout in rollouts])
        self._actions: list[Mask] = [batch.action_mask.bool().numpy() for batch in experiences]
        lengths = np.concatenate([actions.sum(axis=1) for actions in self._actions])
        self.mask: Mask = np.arange(lengths.max()) < lengths[:, None]
        self._cuts = np.cumsum([len(actions) for actions in self._actions])[:-1]

    def in_rows(self, by_rollout: list[T]) -> list[T]:
        """Puts a list with an item for each rollout into the order of the rows."""
        return [by_rollout[index] for index in self.order]

    def gather(self, tensors: list[torch.Tensor]) -> Array:
        """Returns the responses' values from one tensor for each micro-batch."""
        array = np.zeros(self.mask.shape, np.float32)
        for (rows, mask, actions), tensor in zip(self._parts(array), tensors, strict=True):
            rows[mask] = tensor.detach().float().numpy()[actions]
        return array

    def scatter(self, array: Array) -> list[torch.Tensor]:
        """Returns one tensor for each micro-batch, with 0 at its prompts and its padding."""
        tensors = []
        for rows, mask, actions in self._parts(array):
            part = np.zeros(actions.shape, np.float32)
            part[actions] = rows[mask]
            tensors.append(torch.from_numpy(part))
        return tensors

    def _parts(self, array: Array) -> list[tuple[Array, Mask, Mask]]:
        """Returns, for each micro-batch, a view of its rows in the array, their mask, and its own mask of actions."""
        return list(zip(np.split(array, self._cuts), np.split(self.mask, self._cuts), self._actions, strict=True))
