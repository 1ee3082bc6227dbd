"""Measures a PPO run: each batch's metrics, a few of its responses to read, and how far the weights moved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from mshep_rl.errors import RunError
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.records import ANSWER_AS_GIVEN, step_fields
from mshep_rl.shaping import ResponseRewards

if TYPE_CHECKING:
    from safetensors import safe_open

Metrics = dict[str, float]
"""Numbers by the names under which they are logged. Ours start with `mshep/`, and stand beside OpenRLHF's own."""


@dataclass(frozen=True)
class RewardedBatch:
    """One iteration's rollouts, with the rewards that they were given."""

    rollouts: Sequence[Rollout]
    rewards: Sequence[ResponseRewards]
    length_reward: float
    """What OpenRLHF's length penalties added to the mean response's reward."""
    kl_reward: float
    """What its KL penalty added to the mean response's reward."""


def batch_metrics(batch: RewardedBatch) -> Metrics:
    """Returns means over the batch's responses, and a few counts. What was not measured is left out."""
    rollouts, rewards = batch.rollouts, batch.rewards
    facts = [rollout.facts for rollout in rollouts]
    metrics = {
        "accuracy": fmean(fact.correct for fact in facts),
        "no_answer": fmean(not fact.answered for fact in facts),
        "cut_off": fmean(rollout.cut_off for rollout in rollouts),
        "other_form": fmean(rollout.other_form for rollout in rollouts),
        "steps": fmean(len(fact.steps) for fact in facts),
        "one_step": fmean(len(fact.steps) == 1 for fact in facts),
        "past_context": fmean(rollout.past_context for rollout in rollouts),
        "reward": fmean(reward.total for reward in rewards),
        "step_reward": fmean(sum(reward.steps) for reward in rewards),
        "terminal_reward": fmean(reward.terminal for reward in rewards),
        **{f"{term}_reward": fmean(reward.terms[term] for reward in rewards) for term in rewards[0].terms},
        "length_reward": batch.length_reward,
        "kl_reward": batch.kl_reward,
        "steps_paid": sum(abs(value) > 1e-9 for reward in rewards for value in reward.credit or reward.steps),
        "grader_timeouts": sum(rollout.grader_timeout for rollout in rollouts),
    }
    step_scores = [fact.step_scores for fact in facts if fact.step_scores]
    if step_scores:
        metrics["step_score"] = fmean(score for scores in step_scores for score in scores)
        metrics["lowest_step_score"] = fmean(min(scores) for scores in step_scores)
    orm_scores = [fact.orm_score for fact in facts if fact.orm_score is not None]
    if orm_scores:
        metrics["orm_score"] = fmean(orm_scores)
    completions = sum(rollout.value_completions for rollout in rollouts)
    if completions:
        metrics["value_completions"] = completions
        metrics["value_tokens"] = sum(rollout.value_tokens for rollout in rollouts)
    return {f"mshep/{name}": value for name, value in metrics.items()}


@dataclass(frozen=True)
class Sample:
    """A response that is kept for the user to read."""

    rollout: Rollout
    rewards: ResponseRewards

    def row(self) -> dict[str, object]:
        """Returns its row in samples.jsonl, which can be read as a scored solution."""
        facts = self.rollout.facts
        row: dict[str, object] = {
            "problem": self.rollout.problem,
            "answer": self.rollout.answer,
            **step_fields(facts.steps),
            "correct": facts.correct,
            "cut_off": self.rollout.cut_off,
            "answered": facts.answered,
            "step_scores": facts.step_scores,
            "score": facts.orm_score,
            "step_ends": self.rollout.step_ends,
            "step_rewards": self.rewards.steps,
        }
        if self.rewards.credit is not None:
            row["step_credit"] = self.rewards.credit
        row["terminal_reward"] = self.rewards.terminal
        row[ANSWER_AS_GIVEN] = True  # The gold answer has been read once already.
        return row


def choose_samples(batch: RewardedBatch) -> list[Sample]:
    """Returns the responses with the highest reward, the highest among wrong ones, the median and the lowest."""
    ranked = sorted(range(len(batch.rollouts)), key=lambda index: -batch.rewards[index].total)
    wrong = [index for index in ranked if not batch.rollouts[index].facts.correct]
    chosen = dict.fromkeys([ranked[0], *wrong[:1], ranked[len(ranked) // 2], ranked[-1]])
    return [Sample(batch.rollouts[index], batch.rewards[index]) for index in chosen]


def weight_change(before: str, after: Path) -> float | None:
    """Returns ‖after − before‖ / ‖before‖ over all weights, at the precision that `after` was saved in.

    `before` is a folder or a hub name. The result is None if its files hold no weights under the same names.
    """
    from transformers.utils import cached_file

    old = _shards_by_tensor(Path(cached_file(before, "config.json", local_files_only=True)).parent)
    new = _shards_by_tensor(after)
    if new and not old.keys() & new.keys():
        return None
    moved = size = 0.0
    for name in sorted(old.keys() & new.keys()):
        trained = new[name].get_tensor(name)
        start = old[name].get_tensor(name).to(trained.dtype).float()
        moved += (trained.float() - start).square().sum().item()
        size += start.square().sum().item()
    if not (size and math.isfinite(moved)):
        raise RunError(f"PPO saved no usable weights in {after}: they are missing, NaN or infinite")
    return math.sqrt(moved / size)


def _shards_by_tensor(folder: Path) -> dict[str, "safe_open"]:
    """Returns, for each tensor's name, the open file that holds it."""
    from safetensors import safe_open

    shards = [safe_open(path, "pt") for path in folder.glob("*.safetensors")]
    return {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118
