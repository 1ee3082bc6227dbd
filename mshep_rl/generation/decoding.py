"""Token-level decoding with a transformers model. PPO's CPU adapter uses this too."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import TopPLogitsWarper

from mshep_rl.generation.attention import use_grouped_attention
from mshep_rl.generation.cache import fewest_moves, keep_rows, new_cache
from mshep_rl.generation.interface import Advance, Sampling


@dataclass
class Decoded:
    ids: list[int] = field(default_factory=list)
    """The new tokens, with the end-of-sequence token if one came."""
    log_probs: list[float] = field(default_factory=list)
    """Under the distribution that each was drawn from."""
    cut_off: bool = True


def stop_ids(model: Any, tokenizer: Any) -> set[int]:
    configured = model.generation_config.eos_token_id
    ids = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    return ids - {None}


def uniform_draws(seed: int, sampling: Sampling) -> np.ndarray:
    """Returns a row's random numbers, one for each token that it may draw."""
    return np.random.default_rng(seed).random(sampling.max_new_tokens)


def tempered_log_probs(logits: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Returns the distribution (B, V) that tokens are drawn from. For greedy decoding it is the model's own."""
    if sampling.temperature > 0:
        logits = logits / sampling.temperature
        if sampling.top_p < 1:
            logits = TopPLogitsWarper(sampling.top_p)(None, logits)
    return logits.log_softmax(-1)


def decode_all(
    model: Any,
    prompts: Sequence[Sequence[int]],
    seeds: Sequence[int],
    sampling: Sampling,
    stops: Collection[int],
    *,
    min_new_tokens: int = 0,
    has_stopped: Callable[[list[int]], bool] | None = None,
    advance: Advance = None,
) -> list[Decoded]:
    """Continues each prompt by its own seed, in batches of like length that keep equal prompts together."""
    use_grouped_attention(model)
    order = sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row]))
    decoded: dict[int, Decoded] = {}
    for start in range(0, len(order), sampling.batch_size):
        rows = order[start : start + sampling.batch_size]
        batch = [tuple(prompts[row]) for row in rows]
        draws = np.stack([uniform_draws(seeds[row], sampling) for row in rows])
        results = _decode_batch(model, batch, torch.from_numpy(draws), sampling, stops, min_new_tokens, has_stopped)
        decoded.update(zip(rows, results, strict=True))
        if advance:
            advance(len(rows))
    return [decoded[row] for row in range(len(prompts))]


@torch.inference_mode()
def _decode_batch(
    model: Any,
    prompts: list[tuple[int, ...]],
    draws: torch.Tensor,
    sampling: Sampling,
    stops: Collection[int],
    min_new_tokens: int,
    has_stopped: Callable[[list[int]], bool] | None,
) -> list[Decoded]:
    """Reads each distinct prompt once, and drops rows from the batch as they finish. `draws` is (B, new tokens)."""
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    width = max(map(len, distinct))
    ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in distinct], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in distinct], device=model.device)
    cache = new_cache(model.config)

    def next_logits(new_ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -new_ids.shape[1] :]
        output = model(
            new_ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float()

    copies = torch.tensor([distinct[prompt] for prompt in prompts], device=model.device)
    logits, mask = next_logits(ids, mask)[copies], mask[copies]
    keep_rows(cache, copies)

    results = [Decoded() for _ in prompts]
    running, draws = results, draws.to(model.device)
    for position in range(sampling.max_new_tokens):
        if position < min_new_tokens:
            logits[:, list(stops)] = -torch.inf
        tokens, log_probs = _draw(logits, sampling, draws[:, position, None])
        for result, token, log_prob in zip(running, tokens[:, 0].tolist(), log_probs[:, 0].tolist(), strict=True):
            result.ids.append(token)
            result.log_probs.append(log_prob)
            result.cut_off = token not in stops and not (has_stopped and has_stopped(result.ids))
        unfinished = [row for row, result in enumerate(running) if result.cut_off]
        if not unfinished or position + 1 == sampling.max_new_tokens:
            break
        if len(unfinished) < len(running):
            unfinished = fewest_moves(unfinished)
            keep = torch.tensor(unfinished, device=model.device)
            running, tokens, mask, draws = [running[row] for row in unfinished], tokens[keep], mask[keep], draws[keep]
            keep_rows(cache, keep)
        mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
        logits = next_logits(tokens, mask)
    return results


def _draw(logits: torch.Tensor, sampling: Sampling, draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From logits (B, V) and uniform draws (B, 1), a token (B, 1) and its log-probability (B, 1)."""
    log_probs = tempered_log_probs(logits, sampling)
    if sampling.temperature == 0:
        best = log_probs.max(-1, keepdim=True)
        return best.indices, best.values
    # One random number a row. `torch.multinomial` draws one for every token of the vocabulary.
    cumulative = log_probs.exp().cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True)
    return tokens, log_probs.gather(-1, tokens)
