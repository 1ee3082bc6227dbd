"""Draws a bounded sample of the batch that went into the loss, and splits each token's reward into its terms."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from openrlhf.models.utils import compute_approx_kl
from openrlhf.trainer.ppo_utils.experience import Experience
from tokenizers.decoders import DecodeStream

from mshep_rl.models import Tokenizer
from mshep_rl.ppo.batch_samples import BatchSample, ByToken, SampledResponse
from mshep_rl.ppo.openrlhf.arguments import Arguments
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.shaping import ResponseRewards
from mshep_rl.shaping.advantages import Array, Mask

TOP_WRONG = 4
"""So many wrong responses, those with the highest advantage, are kept with their tokens whatever the limits."""
MOST_RESPONSES = 16
"""Random groups fill the sample up to this size. It has at least one, beside the groups of the top wrong responses."""
MOST_TOKENS = 2**15
"""A response that would take the sample past so many tokens is kept without its own."""
_DECIMALS = 6
_ROUNDING_ERROR = 5e-6
"""A term smaller than this is what float32 left of a difference of equal numbers."""


@dataclass(frozen=True)
class LossInputs:
    """A finished batch. The lists are in the rollouts' order, and an array's rows follow the micro-batches' rows."""

    experiences: list[Experience]
    order: list[int]
    """The rollout in each row. OpenRLHF clears the micro-batches' own `index` as it deals them out."""
    rollouts: Sequence[Rollout]
    rewards: Sequence[ResponseRewards]
    penalised: Sequence[float]
    """Each terminal reward after the length penalties."""
    token_rewards: Array
    """The rewards that the estimator was given. Like the arrays below, it has only the policy's own tokens."""
    withheld: Array
    """The step rewards that the estimator was not given, since `credit` stands in for them."""
    credit: Array
    kl: Array
    """The KL in the reward, before its coefficient."""
    kl_coefficient: float


def draw_sample(inputs: LossInputs, iteration: int, args: Arguments, tokenizer: Tokenizer) -> BatchSample:
    """Returns the groups of the wrong responses with the highest mean advantage, and some groups drawn at random."""
    batch = _Batch(inputs, args)
    size = args.rollout.n_samples_per_prompt
    wrong = [index for index, rollout in enumerate(inputs.rollouts) if not rollout.facts.correct]
    wrong.sort(key=lambda index: -batch.mean_advantage(index))
    ranks = {index: rank for rank, index in enumerate(wrong, 1)}
    top = wrong[:TOP_WRONG]

    responses = []
    room = MOST_TOKENS
    for index in _whole_groups(top, len(inputs.rollouts), size, random.Random(iteration)):
        fields = batch.summary(index)
        ids, is_action = batch.tokens(index)
        if index in top or len(ids) <= room:
            room -= len(ids)
            fields |= {"token_ids": ids, "tokens": _texts(tokenizer, ids), **batch.by_token(index, is_action)}
        fields |= {"number": index + 1, "group": index // size + 1, "wrong_rank": ranks.get(index)}
        responses.append(SampledResponse.model_validate(fields))
    responses.sort(key=lambda response: response.number)
    return BatchSample(
        iteration=iteration, batch_responses=len(inputs.rollouts), batch_wrong=len(wrong), responses=responses
    )


def _whole_groups(top: list[int], responses: int, size: int, rng: random.Random) -> list[int]:
    """Returns the rollouts to keep: first the `top` ones, then the rest of their groups, and then other groups."""
    groups = list(dict.fromkeys(index // size for index in top))
    others = [group for group in range(responses // size) if group not in groups]
    wanted = max(MOST_RESPONSES // size - len(groups), 1)
    groups += rng.sample(others, min(wanted, len(others)))
    members = [group * size + place for group in groups for place in range(size)]
    return list(dict.fromkeys(top + members))


class _Batch:
    """Reads one rollout at a time out of the micro-batches, by its index."""

    def __init__(self, inputs: LossInputs, args: Arguments) -> None:
        self._inputs = inputs
        self._kl_settings = args.algo.kl
        micro_batches = inputs.experiences
        places = [(batch, row) for batch in micro_batches for row in range(len(batch.sequences))]
        self._places = dict(zip(inputs.order, places, strict=True))
        self._rows = {index: row for row, index in enumerate(inputs.order)}
        self._actions: list[Mask] = [mask for batch in micro_batches for mask in batch.action_mask.bool().numpy()]
        self._advantages: list[Array] = [row for batch in micro_batches for row in batch.advantages.numpy()]

    def mean_advantage(self, index: int) -> float:
        row = self._rows[index]
        advantages = self._advantages[row][self._actions[row]]
        return float(advantages.sum()) / max(len(advantages), 1)

    def summary(self, index: int) -> dict[str, object]:
        """Returns the fields of a `SampledResponse` that do not grow with its tokens."""
        rollout, row = self._inputs.rollouts[index], self._rows[index]
        first_observation = rollout.episode.first_observation if rollout.episode else None
        return {
            "problem": first_observation or rollout.problem,
            "answer": rollout.answer,
            "correct": rollout.facts.correct,
            "answered": rollout.facts.answered,
            "cut_off": rollout.cut_off,
            "length": np.count_nonzero(self._actions[row]),
            "total_reward": round(float(self._inputs.token_rewards[row].sum()), _DECIMALS),
            "mean_advantage": round(self.mean_advantage(index), _DECIMALS),
            "orm_score": rollout.facts.orm_score,
            "step_scores": rollout.facts.step_scores,
            "step_credit": self._inputs.rewards[index].credit,
        }

    def tokens(self, index: int) -> tuple[list[int], Mask]:
        """Returns the ids from the policy's first token on, and which of them it wrote."""
        batch, row = self._places[index]
        actions = self._actions[self._rows[index]]
        # Every other tensor is one shorter than these two, since nothing predicts the first token.
        ids, attended = batch.sequences.numpy()[row, 1:], batch.attention_mask.numpy()[row, 1:]
        in_response = np.logical_or.accumulate(actions) & (attended > 0)
        return ids[in_response].tolist(), actions[in_response]

    def by_token(self, index: int, is_action: Mask) -> dict[str, object]:
        """Returns the fields of a `SampledResponse` that have a number for each token."""
        inputs, row = self._inputs, self._rows[index]
        batch, its_row = self._places[index]
        actions = self._actions[row]
        places = np.flatnonzero(is_action)
        length = len(places)
        series = {"rewards": inputs.token_rewards[row, :length], "advantages": self._advantages[row][actions]}
        if batch.values is not None:
            series["values"] = _as_array(batch.values[its_row])[actions]
        if inputs.rewards[index].credit is not None:
            series["credit"] = inputs.credit[row, :length]
        if batch.base_action_log_probs is not None:  # The KL is in the loss. This is its value before any update.
            log_probs = batch.action_log_probs[its_row], batch.base_action_log_probs[its_row]
            series["kl"] = _as_array(compute_approx_kl(*log_probs, kl_estimator=self._kl_settings.estimator))[actions]
        elif self._kl_settings.init_coef > 0:
            series["kl"] = inputs.kl[row, :length]
        return {
            "step_ends": places[inputs.rollouts[index].step_ends].tolist(),
            "is_action": is_action.tolist(),
            "terms": _among_observations(self._terms(index, length), is_action),
            **_among_observations(series, is_action),
        }

    def _terms(self, index: int, length: int) -> dict[str, Array]:
        """Returns the parts of the reward on each of the policy's tokens, without those that are all 0.

        `baseline` is what remains after the others: the work of a group's baseline and of OpenRLHF's clip.
        """
        inputs, row = self._inputs, self._rows[index]
        rewards, ends = inputs.rewards[index], inputs.rollouts[index].step_ends
        terminal = rewards.terms | {"length": inputs.penalised[index] - rewards.terminal}
        names = list(dict.fromkeys(["step", "turns", *terminal, "baseline", "kl"]))
        table = np.zeros((len(names), length), np.float32)
        terms = dict(zip(names, table, strict=True))  # Each is a view of a row.
        for end, reward, paid in zip(ends, rewards.steps, rewards.turns or [0.0] * len(ends), strict=True):
            terms["step"][end] += reward - paid
            terms["turns"][end] += paid
        terms["step"] -= inputs.withheld[row, :length]
        for name, value in terminal.items():
            terms[name][-1:] += value
        terms["kl"] -= inputs.kl_coefficient * inputs.kl[row, :length]
        terms["baseline"] += inputs.token_rewards[row, :length] - table.sum(axis=0)
        largest = np.abs(table).max(axis=1, initial=0).tolist()
        return {name: terms[name] for name, size in zip(names, largest, strict=True) if not size < _ROUNDING_ERROR}


def _among_observations(series: dict[str, Array], is_action: Mask) -> dict[str, ByToken]:
    """Takes series that have a number for each of the policy's tokens, and puts None at each observation."""
    if not series:
        return {}
    numbers = np.array(list(series.values()), float).round(_DECIMALS) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    table = np.full((len(series), len(is_action)), None)
    table[:, is_action] = numbers
    return dict(zip(series, table.tolist(), strict=True))


def _as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().float().numpy()


def _texts(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """Returns the text that each token adds, special tokens included."""
    stream = DecodeStream(skip_special_tokens=False)
    try:
        backend = tokenizer.backend_tokenizer
        return [stream.step(backend, token) or "" for token in ids]
    except Exception:  # The tokenizer is not a Rust one, or later bytes garbled what it had written.
        return [str(tokenizer.decode([token])) for token in ids]
