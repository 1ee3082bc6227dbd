"""A reward model, ours or a released one, that scores all of a solution's steps in one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from mshep_rl.errors import RewardError
from mshep_rl.models import CpuDtype, context_length, load_model
from mshep_rl.models.packing import LONGEST_ROW, can_pack
from mshep_rl.runtime import progress
from mshep_rl.scoring.card import Card, load_card
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.forward import collate
from mshep_rl.scoring.readouts.interface import Readout
from mshep_rl.scoring.released.heads import HEADS, Head
from mshep_rl.scoring.released.layout import LayoutEncoder
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong

logger = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 16384
_MOST_CHARACTERS_A_TOKEN = 64
"""A bound far above any real text's. Past it, a solution is refused without the cost of tokenizing it."""
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")

RowResult = list[float] | RewardError
"""A solution's scores, or the reason why it has none."""


class RewardModel(LoadedScorer):
    """A reward model that is loaded into this process. `model` is its folder, its name, its YAML file or its card."""

    card: Card
    batch_tokens: int
    """The most padded tokens in one forward pass. It falls when memory runs out."""
    batches: int
    """The number of forward passes so far."""
    _encoder: Encoder | LayoutEncoder
    _readout: Readout | Head

    def __init__(
        self,
        model: str | Path | Card,
        batch_tokens: int | None = None,
        device: str | None = None,
        cpu_dtype: CpuDtype | None = None,
    ) -> None:
        self.card = model if isinstance(model, Card) else load_card(model)
        weights = str(self.card.weights)
        load = partial(load_model, device=device, cpu_dtype=cpu_dtype)
        if self.card.encoding:
            self._model, self.tokenizer = load(weights)
            self._encoder = Encoder(self.card.encoding, self.tokenizer)
            self._readout = self.card.encoding.new_readout()
            self._readout.load(self._model, weights, lambda folder: load(folder)[0])
            self._packs = can_pack(self._model)
        else:
            assert self.card.layout
            self._readout = HEADS[self.card.layout.head]
            self._model, self.tokenizer = load(weights, kind=self._readout.model_class)
            self._encoder = LayoutEncoder(self.card.layout, self.tokenizer)
            self._packs = self._readout.model_class is None and can_pack(self._model)
        self.context_length = context_length(self._model.config)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self._model.device.type == "cpu" else GPU_BATCH_TOKENS)
        self.batches = 0

    def score(self, items: Sequence[Item], advance: Callable[[int], None] | None = None) -> list[list[float]]:
        """Returns the scores of each (problem, steps). `advance` is told how many solutions each batch has scored."""
        return self._score_in_order([self.encode(*item) for item in items], advance)

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        """Returns the solution's ids and the positions of its scores. Raises `TooLong` past the model's context."""
        characters = sum(len(text.strip()) for text in (problem, *steps))
        if len(steps) > self.context_length:
            raise self._too_long(problem, f"{len(steps)} steps")
        if characters > _MOST_CHARACTERS_A_TOKEN * self.context_length:
            raise self._too_long(problem, f"{characters} characters")
        if self.card.kind == "prm":
            row = self._encoder(problem, steps)
        else:
            whole = self._encoder(problem, steps or [""])
            row = Encoded(whole.ids, whole.positions[-1:])
        if len(row.ids) > self.context_length:
            raise self._too_long(problem, f"{len(row.ids)} tokens")
        return row

    def run(self, rows: Sequence[Encoded]) -> Iterator[dict[int, RowResult]]:
        """Scores similar rows together, and yields each batch's results by the rows' indices. A row fails alone."""
        yield {index: [] for index, row in enumerate(rows) if not row.positions}
        waiting = [index for index, row in enumerate(rows) if row.positions]
        packed = self._packs and all(len(row.ids) <= LONGEST_ROW for row in rows)
        if packed:  # Rows that start alike share the work, and padding costs nothing.
            waiting.sort(key=lambda index: list(rows[index].ids))
        else:
            waiting.sort(key=lambda index: -len(rows[index].ids))
        while waiting:
            lengths = (len(rows[index].ids) for index in waiting)
            batch = waiting[: self._batch_size(lengths, packed)]
            width = max(len(rows[index].ids) for index in batch)
            results = self._forward([rows[index] for index in batch])
            if results is None and len(batch) > 1:
                self._shrink_batches(len(batch) * width // 2)
                continue
            if results is None:
                results = [RewardError(f"the reward model ran out of memory on one solution of {width} tokens")]
            del waiting[: len(batch)]
            yield dict(zip(batch, results, strict=True))

    def _score_distinct(self, items: Sequence[Item], what: str | None, skip_too_long: bool) -> dict[Item, list[float]]:
        rows = {}
        for item in items:
            try:
                rows[item] = self.encode(*item)
            except TooLong:
                if not skip_too_long:
                    raise
        advance = progress.counter(what, len(rows)) if what else None
        return dict(zip(rows, self._score_in_order(list(rows.values()), advance), strict=True))

    def _score_in_order(self, rows: Sequence[Encoded], advance: Callable[[int], None] | None) -> list[list[float]]:
        scores: dict[int, list[float]] = {}
        for results in self.run(rows):
            for index, result in results.items():
                if isinstance(result, RewardError):
                    raise result
                scores[index] = result
            if advance:
                advance(len(results))
        return [scores[index] for index in range(len(rows))]

    def _batch_size(self, lengths: Iterable[int], packed: bool) -> int:
        """Returns how many of the next rows, which have these lengths, go into one forward pass."""
        count = width = 0
        for length in lengths:
            width = max(width, length)
            too_many_tokens = (count + 1) * width > self.batch_tokens
            too_much_padding = not packed and 4 * length < 3 * width - 32
            if count and (too_many_tokens or too_much_padding):
                break
            count += 1
        return count

    def _shrink_batches(self, tokens: int) -> None:
        self.batch_tokens = tokens
        logger.warning("The reward model ran out of memory, so its batches fall to %d tokens.", tokens)
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _forward(self, rows: Sequence[Encoded]) -> list[RowResult] | None:
        """Returns the results of one forward pass, or None if memory ran out."""
        try:
            batch = collate(rows, self._encoder.label_ids, self._model.device)
            scores = self._readout.scores(self._model, batch).cpu()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        self.batches += 1
        diverged = RewardError("the reward model gave NaN or infinity: its weights have diverged")
        by_row = scores.split([len(row.positions) for row in rows])
        return [own.tolist() if own.isfinite().all() else diverged for own in by_row]

    def _too_long(self, problem: str, size: str) -> TooLong:
        return TooLong(
            f"a solution to {problem[:60]!r} takes {size}, "
            f"past the reward model's limit of {self.context_length} tokens. A task may set past_context: window"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether memory ran out. torch has an error class for that only in its own allocator, not for the others."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)
