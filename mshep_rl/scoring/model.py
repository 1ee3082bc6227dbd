"""A reward model, ours or a released one, that scores all of a solution's steps in one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch

from mshep_rl.errors import RewardError
from mshep_rl.models import CpuDtype, context_length, load_model
from mshep_rl.models.packing import LONGEST_ROW, can_pack
from mshep_rl.runtime import progress
from mshep_rl.scoring import beta, implicit, released_heads
from mshep_rl.scoring.card import Card, load_card
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.heads import collate, label_logits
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
        self._head = card.layout.head if card.layout else "tokens"
        self._model, self.tokenizer = load_model(
            str(card.weights), kind=released_heads.MODELS.get(self._head), device=device, cpu_dtype=cpu_dtype
        )
        if card.is_implicit:
            self._reference, _ = load_model(_reference_of(str(card.weights)), device=device, cpu_dtype=cpu_dtype)
        self._concentration = None
        if card.encoding and card.encoding.caution is not None:
            self._concentration = beta.load_concentration(self._model, str(card.weights))
        self._encoder: Encoder | LayoutEncoder
        if card.layout:
            self._encoder = LayoutEncoder(card.layout, self.tokenizer)
        elif card.encoding:
            self._encoder = Encoder(card.encoding, self.tokenizer)
        self.context_length = context_length(self._model.config)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self._model.device.type == "cpu" else GPU_BATCH_TOKENS)
        """Padded tokens in one forward pass. It falls when memory runs out."""
        self.batches = 0
        self._packs = self._head == "tokens" and can_pack(self._model)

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
            f"past the reward model's limit of {self.context_length} tokens. A task may set past_context: window"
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
            scores = self._scores(rows)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        self.batches += 1
        diverged = RewardError("the reward model gave NaN or infinity: its weights have diverged")
        return [
            diverged if row.isnan().any() else row.tolist() for row in scores.split([len(r.positions) for r in rows])
        ]

    def _scores(self, rows: Sequence[Encoded]) -> torch.Tensor:
        """Returns the score of every step of the rows (S,), or NaN where the model's output is not finite."""
        encoding, device = self.card.encoding, self._model.device
        input_ids, places = (tensor.to(device) for tensor in collate(rows).values())
        if encoding and encoding.readout == "implicit":
            tokens = step_tokens(rows).to(device)
            ratios = implicit.step_scores(self._model, self._reference, encoding.beta, input_ids, tokens).cpu()
            return ratios.where(ratios.isfinite(), torch.nan)
        if encoding and encoding.readout == "likelihood":
            logits = likelihood_logits(self._model, input_ids, step_tokens(rows).to(device)).cpu()
        elif ids := self._encoder.label_ids:
            head = self._model.get_output_embeddings()
            logits = label_logits(self._model, head, input_ids, places, ids, self._concentration).cpu()
        else:
            logits = released_heads.head_logits(self._head, self._model, input_ids, places).cpu()
        if encoding and encoding.caution is not None:
            return beta.cautious_scores(logits, encoding.caution).where(logits.isfinite().all(-1), torch.nan)
        chances = logits.double().softmax(-1)  # In single precision, the best scores would all tie at 1.
        neutral_counts = encoding and encoding.neutral and encoding.neutral_is_good
        return (1 - chances[:, 1] if neutral_counts else chances[:, 0]).where(logits.isfinite().all(-1), torch.nan)


def _reference_of(weights: str) -> Path:
    if not Path(weights).is_dir():
        from huggingface_hub import snapshot_download

        weights = snapshot_download(weights, allow_patterns=f"{implicit.REFERENCE_FOLDER}/*")
    return Path(weights) / implicit.REFERENCE_FOLDER
