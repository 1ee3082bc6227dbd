"""A reward model, ours or a released one, that scores all of a solution's steps in one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path

import torch

from mshep_rl.data.files import file_digest, model_digest
from mshep_rl.errors import DataError, MshepError, RewardError
from mshep_rl.models import CpuDtype, Model, Tokenizer, context_length, load_model
from mshep_rl.models.adapters import find_adapter
from mshep_rl.models.memory import GPU_BATCH_TOKENS, is_out_of_memory
from mshep_rl.models.packing import reads_packed, rows_that_fit
from mshep_rl.scoring.card import Card, load_card
from mshep_rl.scoring.encoding import Encoded, Encoder
from mshep_rl.scoring.forward import collate
from mshep_rl.scoring.layout import LayoutEncoder
from mshep_rl.scoring.readouts.interface import Readout
from mshep_rl.scoring.released_heads import EXPORTED, HEADS, Head
from mshep_rl.scoring.scorer import Item, LoadedScorer, Results, TooLong

logger = logging.getLogger(__name__)

CPU_BATCH_TOKENS = 2048
_MOST_CHARACTERS_A_TOKEN = 64
"""A bound far above any real text's. Past it, a solution is refused without the cost of tokenizing it."""


class RewardModel(LoadedScorer):
    """A reward model that is loaded into this process. `model` is its folder, its name, its YAML file or its card.

    If it starts `asleep`, it stays in host memory until it wakes up on the `device`.
    """

    card: Card
    context_length: int
    batch_tokens: int
    """The most tokens in one forward pass, before prefixes are shared. It falls when memory runs out."""
    _encoder: Encoder | LayoutEncoder
    _readout: Readout | Head

    def __init__(
        self,
        model: str | Path | Card,
        batch_tokens: int | None = None,
        device: str | None = None,
        cpu_dtype: CpuDtype | None = None,
        asleep: bool = False,
    ) -> None:
        self.asleep = asleep
        self.card = model if isinstance(model, Card) else load_card(model)
        weights = str(self.card.weights)
        self._models: list[Model] = []

        def load(name: str | Path, kind: type | None = None) -> tuple[Model, Tokenizer]:
            adapter = find_adapter(name)
            loader = adapter.load if adapter else partial(load_model, name)
            loaded, tokenizer = loader(kind=kind, device="cpu" if asleep else device, cpu_dtype=cpu_dtype)
            self._models.append(loaded)
            return loaded, tokenizer

        if self.card.encoding and self.card.exported:
            self._readout = EXPORTED
            self.model, self.tokenizer = load(weights, kind=EXPORTED.model_class)
            self._encoder = Encoder(self.card.encoding, self.tokenizer)
        elif self.card.encoding:
            self.model, self.tokenizer = load(weights)
            self._encoder = Encoder(self.card.encoding, self.tokenizer)
            self._readout = self.card.encoding.new_readout()
            self._readout.load(self.model, weights, lambda folder: load(folder)[0])
        else:
            assert self.card.layout
            self._readout = HEADS[self.card.layout.head]
            self.model, self.tokenizer = load(weights, kind=self._readout.model_class)
            self._encoder = LayoutEncoder(self.card.layout, self.tokenizer)
        self._device = torch.device(device) if device else self.model.device
        self.context_length = context_length(self.model.config)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self._device.type == "cpu" else GPU_BATCH_TOKENS)

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        scores: list[list[float]] = [[] for _ in items]
        for results in self._batches(items):
            for index, result in results.items():
                if isinstance(result, MshepError):
                    raise result
                scores[index] = result
        return scores

    def score_each(self, items: Sequence[Item], is_wanted: Callable[[int], bool]) -> Iterator[Results]:
        """Yields the errors of the items that cannot be encoded first, and then scores similar items together."""
        rows: dict[int, Encoded] = {}
        for index in filter(is_wanted, range(len(items))):
            try:
                rows[index] = self._encode(*items[index])
            except DataError as error:
                yield {index: error}
        yield {index: [] for index, row in rows.items() if not row.positions}
        waiting = [index for index, row in rows.items() if row.positions and is_wanted(index)]
        packed = reads_packed(self.model)
        if packed:  # Rows that start alike share the work, and padding costs nothing.
            waiting.sort(key=lambda index: list(rows[index].ids))
        else:
            waiting.sort(key=lambda index: -len(rows[index].ids))
        while waiting:
            batch = waiting[: self._batch_size((len(rows[index].ids) for index in waiting), packed)]
            tokens = sum(len(rows[index].ids) for index in batch)
            results = self._forward([rows[index] for index in batch])
            if results is None and len(batch) > 1:
                self.batch_tokens = tokens // 2
                logger.warning(
                    f"The reward model ran out of memory, so its batches fall to {self.batch_tokens} tokens."
                )
                torch.cuda.empty_cache()
                continue
            if results is None:
                results = [RewardError(f"the reward model ran out of memory on one solution of {tokens} tokens")]
            yield dict(zip(batch, results, strict=True))
            waiting = [index for index in waiting[len(batch) :] if is_wanted(index)]

    def sleep(self) -> None:
        self.asleep = True
        for model in self._models:
            model.to("cpu")
        torch.cuda.empty_cache()

    def wake_up(self) -> None:
        for model in self._models:
            model.to(self._device)
        self.asleep = False

    def sources(self) -> list[str]:
        models = [str(self.card.weights)]
        if isinstance(self._readout, Readout) and self._readout.saves_more_models:
            models += sorted(str(path.parent) for path in Path(models[0]).glob("*/config.json"))
        digests = [model_digest(model) for model in models]
        adapter = find_adapter(models[0])
        if adapter:
            digests += [model_digest(adapter.base), file_digest(adapter.config_file), file_digest(adapter.weights_file)]
        return digests

    def _batches(self, items: Sequence[Item]) -> Iterator[Results]:
        return self.score_each(items, lambda _: True)

    def _encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        def too_long(size: str) -> TooLong:
            return TooLong(
                f"a solution to {problem[:60]!r} takes {size}, "
                f"past the reward model's limit of {self.context_length} tokens. A task may set past_context: window"
            )

        characters = sum(len(text.strip()) for text in (problem, *steps))
        if len(steps) > self.context_length:
            raise too_long(f"{len(steps)} steps")
        if characters > _MOST_CHARACTERS_A_TOKEN * self.context_length:
            raise too_long(f"{characters} characters")
        is_prm = self.card.kind == "prm"
        row = self._encoder(problem, steps if steps or is_prm else [""])
        if len(row.ids) > self.context_length:
            raise too_long(f"{len(row.ids)} tokens")
        return row if is_prm else Encoded(row.ids, row.positions[-1:])

    def _batch_size(self, lengths: Iterable[int], packed: bool) -> int:
        """Returns how many of the next rows, which have these lengths, go into one forward pass."""
        if not packed:
            return rows_that_fit(lengths, self.batch_tokens)
        totals = takewhile(lambda tokens: tokens <= self.batch_tokens, accumulate(lengths))
        return max(len(list(totals)), 1)

    @torch.inference_mode()
    def _forward(self, rows: Sequence[Encoded]) -> list[list[float] | RewardError] | None:
        """Returns the results of one forward pass, or None if memory ran out."""
        try:
            batch = collate(rows, self._encoder.label_ids, self.model.device)
            scores = self._readout.scores(self.model, batch).cpu()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        self.batches += 1
        diverged = RewardError("the reward model gave NaN or infinity: its weights have diverged")
        by_row = scores.split([len(row.positions) for row in rows])
        return [own.tolist() if own.isfinite().all() else diverged for own in by_row]
