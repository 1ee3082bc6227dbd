"""A reward model, ours or a released one, that scores all of a solution's steps in one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch

from mshep_rl import progress
from mshep_rl.errors import RewardError
from mshep_rl.models import CpuDtype, context_length, load_model
from mshep_rl.packing import LONGEST_ROW, can_pack
from mshep_rl.scoring.card import Card, load_card
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.heads import TwoWayQwen, collate, label_logits
from mshep_rl.scoring.layout import LayoutEncoder
from mshep_rl.scoring.likelihood import likelihood_logits, step_tokens
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong

logger = logging.getLogger(__name__)

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 16384
_CHARACTERS_A_TOKEN = 64
"""Far above any real text's. Past it, a solution is refused without the cost of tokenizing it."""
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has an error class only for its own allocator. The CPU, CUDA and cuBLAS each say it in their own words."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)


class RewardModel(LoadedScorer):
    card: Card

    def __init__(
        self,
        model: str | Path | Card,
        batch_tokens: int | None = None,
        device: str | None = None,
        cpu_dtype: CpuDtype | None = None,
    ) -> None:
        """`model` is a folder, a name or a YAML file; or its card."""
        self.card = card = model if isinstance(model, Card) else load_card(model)
        two_way = card.layout is not None and card.layout.head == "two_way"
        self._model, self.tokenizer = load_model(
            str(card.weights), kind=TwoWayQwen if two_way else None, device=device, cpu_dtype=cpu_dtype
        )
        self._encoder: Encoder | LayoutEncoder
        if card.layout:
            self._encoder = LayoutEncoder(card.layout, self.tokenizer)
        elif card.encoding:
            self._encoder = Encoder(card.encoding, self.tokenizer)
        self.context_length = context_length(self._model.config)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self._model.device.type == "cpu" else GPU_BATCH_TOKENS)
        """Padded tokens in one forward pass. It falls when memory runs out."""
        self.batches = 0
        self._packs = can_pack(self._model) and not two_way

    def score(
        self, items: Sequence[tuple[str, Sequence[str]]], advance: Callable[[int], None] | None = None
    ) -> list[list[float]]:
        """For each (problem, steps): a score a step from a PRM, or one score from an ORM."""
        return self._in_order([self.encode(*item) for item in items], advance)

    def _score_distinct(self, items: Sequence[Item], what: str | None, skip_too_long: bool) -> dict[Item, list[float]]:
        rows = {}
        for item in items:
            try:
                rows[item] = self.encode(*item)
            except TooLong:
                if not skip_too_long:
                    raise
        found = self._in_order(list(rows.values()), progress.counter(what, len(rows)) if what else None)
        return dict(zip(rows, found, strict=True))

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        size, unit = sum(len(text.strip()) for text in (problem, *steps)), "characters"
        if len(steps) > self.context_length:
            size, unit = len(steps), "steps"
        elif size <= _CHARACTERS_A_TOKEN * self.context_length:
            row = self._encoder(problem, steps if self.card.kind == "prm" else steps or [""])
            if len(row.ids) <= self.context_length:
                return row if self.card.kind == "prm" else Encoded(row.ids, row.positions[-1:])
            size, unit = len(row.ids), "tokens"
        raise TooLong(
            f"a solution to {problem[:60]!r} takes {size} {unit}, "
            f"past the reward model's limit of {self.context_length} tokens"
        )

    def run(self, rows: Sequence[Encoded]) -> Iterator[dict[int, list[float] | RewardError]]:
        """Scores like rows together. Yields each batch's results by index; a failed row fails alone."""
        yield {index: [] for index, row in enumerate(rows) if not row.positions}
        waiting = [index for index, row in enumerate(rows) if row.positions]
        packed = self._packs and all(len(row.ids) <= LONGEST_ROW for row in rows)
        if packed:  # Rows that start alike share the work, and padding costs nothing.
            waiting.sort(key=lambda index: list(rows[index].ids))
        else:
            waiting.sort(key=lambda index: -len(rows[index].ids))
        while waiting:
            batch = waiting[: self._batch_size((len(rows[index].ids) for index in waiting), packed)]
            width = max(len(rows[index].ids) for index in batch)
            if (scores := self._forward([rows[index] for index in batch])) is None and len(batch) > 1:
                self.batch_tokens = len(batch) * width // 2
                logger.warning(
                    "The reward model ran out of memory, so its batches fall to %d tokens.", self.batch_tokens
                )
                torch.cuda.empty_cache()
                continue
            del waiting[: len(batch)]
            failure = RewardError(f"the reward model ran out of memory on one solution of {width} tokens")
            yield dict(zip(batch, scores or [failure], strict=True))

    def _batch_size(self, lengths: Iterable[int], packed: bool) -> int:
        """Returns how many of the next rows, which have these lengths, go into one forward pass."""
        count = width = 0
        for length in lengths:
            width = max(width, length)
            too_much_padding = not packed and 4 * length < 3 * width - 32
            if count and ((count + 1) * width > self.batch_tokens or too_much_padding):
                break
            count += 1
        return count

    def _in_order(self, rows: Sequence[Encoded], advance: Callable[[int], None] | None) -> list[list[float]]:
        scores: dict[int, list[float]] = {}
        for results in self.run(rows):
            for index, result in results.items():
                if isinstance(result, RewardError):
                    raise result
                scores[index] = result
            if advance:
                advance(len(results))
        return [scores[index] for index in range(len(rows))]

    @torch.inference_mode()
    def _forward(self, rows: Sequence[Encoded]) -> list[list[float] | RewardError] | None:
        """None if memory ran out."""
        try:
            input_ids, places = (tensor.to(self._model.device) for tensor in collate(rows).values())
            if self.card.encoding and self.card.encoding.readout == "likelihood":
                logits = likelihood_logits(self._model, input_ids, step_tokens(rows).to(self._model.device))
            elif ids := self._encoder.label_ids:
                logits = label_logits(self._model, self._model.get_output_embeddings(), input_ids, places, ids)
            else:
                logits = self._model(input_ids, places)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        self.batches += 1
        chances = logits.cpu().double().softmax(-1)  # In single precision, the best scores would all tie at 1.
        counts_too = self.card.encoding and self.card.encoding.neutral and self.card.encoding.neutral_is_good
        scores = (1 - chances[:, 1] if counts_too else chances[:, 0]).where(logits.cpu().isfinite().all(-1), torch.nan)
        diverged = RewardError("the reward model gave NaN or infinity: its weights have diverged")
        return [
            diverged if row.isnan().any() else row.tolist() for row in scores.split([len(r.positions) for r in rows])
        ]
