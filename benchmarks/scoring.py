"""A PRM's scoring and training beside padded batches of plain transformers, on the GPU if there is one.

MODEL is a language model, which is read as an untrained PRM. The plain way scores batches in the file's order, and
again sorted by length, which saves more padding the more --tokens there are. Both ways train on the same shuffled
batches, with no optimizer. Loading is not timed.

With --padding, it times nothing. It counts the tokens of the whole file through each entry point, with two tiny models
that have MODEL's tokenizer: one that can be packed, and one that cannot.

Example: python -m benchmarks.scoring HuggingFaceTB/SmolLM2-135M-Instruct gsm8k_example_model_solutions.jsonl
"""

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
import typer
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM

import mshep_rl
from mshep_rl.cli import app
from mshep_rl.cli.console import print_table
from mshep_rl.data import read_solutions, write_records
from mshep_rl.data.resumable import in_shards
from mshep_rl.models import Model, load_model, load_tokenizer
from mshep_rl.models.packing import by_length, reads_packed
from mshep_rl.records import Solution
from mshep_rl.runtime.machine import has_gpu
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoded, Encoder, Encoding
from mshep_rl.scoring.forward import collate, label_logits
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.scorer import Item
from mshep_rl.scoring.server.scheduler import ITEMS_PER_TURN
from mshep_rl.training import PrmTraining
from mshep_rl.training.reward_model import train_reward_model

Result = TypeVar("Result")

CARD = Card(kind="prm", encoding=Encoding(), step_rule="line", prompt="{problem}\n")
TOKENS = {"cpu": 6_000, "cuda": 400_000}
"""The tokens to score, by the kind of device. Training takes half as many."""


def measure(model: str, solutions: Path, tokens: int | None = None, batch_size: int = 16) -> dict[str, float]:
    """Returns how many times as fast as the plain way we are, how far the results differ, and the shares of padding.

    It scores the file's first solutions, up to so many `tokens`, and trains on random ones. The plain way scores
    `batch_size` of them at once, and a training pass has half as many.
    """
    tokens = tokens or TOKENS["cuda" if has_gpu() else "cpu"]
    encoder = Encoder(Encoding(), load_tokenizer(model))
    items = [(row.problem, row.steps) for row in _distinct(solutions)]
    scoring = _scoring(model, encoder, _first(items, encoder, tokens), batch_size)
    random.Random(0).shuffle(items)  # As in training, a batch then rarely has two solutions to one problem.
    return scoring | _training(model, encoder, _first(items, encoder, tokens // 2), max(batch_size // 2, 1))


def _scoring(name: str, encoder: Encoder, items: list[Item], batch_size: int) -> dict[str, float]:
    ours = RewardModel(CARD.model_copy(update={"weights": name}))
    model, _ = load_model(name)

    @torch.inference_mode()
    def plain(items: list[Item], sort: bool = False) -> list[float]:
        rows = encoder.many(items)
        if sort:
            rows.sort(key=lambda row: -len(row.ids))
        logits = [_plain_logits(model, batch, encoder.label_ids) for batch in in_shards(rows, batch_size)]
        return torch.cat(logits).softmax(-1)[:, 0].tolist()

    for warm_up in (plain, ours.score):
        warm_up(items[:2])
    plain_seconds, plain_padding, expected = _timed(lambda: plain(items))
    sorted_seconds, sorted_padding, _ = _timed(lambda: plain(items, sort=True))
    seconds, padding, scores = _timed(lambda: [score for row in ours.score(items) for score in row])
    return {
        "scoring_ratio": plain_seconds / seconds,
        "scoring_ratio_to_sorted": sorted_seconds / seconds,
        "score_difference": max(abs(own - other) for own, other in zip(scores, expected, strict=True)),
        "scoring_padding": padding,
        "plain_scoring_padding": plain_padding,
        "sorted_scoring_padding": sorted_padding,
    }


def _training(name: str, encoder: Encoder, items: list[Item], batch_size: int) -> dict[str, float]:
    rows = encoder.many(items)

    def timed_gradient(ours: bool) -> tuple[float, float, Tensor]:
        model, _ = load_model(name, training=True)
        model.to("cuda" if has_gpu() else "cpu")
        read = _our_logits if ours else _plain_logits
        cuts = ours and not reads_packed(model)

        def train(rows: list[Encoded]) -> None:
            model.zero_grad()
            for batch in in_shards(rows, batch_size):
                for group in by_length([len(row.ids) for row in batch]) if cuts else [range(len(batch))]:
                    with torch.autocast("cuda", torch.bfloat16, enabled=has_gpu()):
                        logits = read(model, [batch[index] for index in group], encoder.label_ids)
                    every_step_good = logits.new_zeros(len(logits), dtype=torch.long)
                    cross_entropy(logits, every_step_good, reduction="sum").backward()

        train([min(rows, key=lambda row: len(row.ids))])
        seconds, padding, _ = _timed(lambda: train(rows))
        return seconds, padding, torch.cat([weights.grad.flatten().cpu() for weights in model.parameters()])

    plain_seconds, plain_padding, expected = timed_gradient(ours=False)
    seconds, padding, gradient = timed_gradient(ours=True)
    return {
        "training_ratio": plain_seconds / seconds,
        "relative_gradient_difference": float((gradient - expected).norm() / expected.norm()),
        "training_padding": padding,
        "plain_training_padding": plain_padding,
    }


def _our_logits(model: Model, rows: Sequence[Encoded], label_ids: list[int]) -> Tensor:
    return label_logits(model, collate(rows, label_ids, model.device))


def _plain_logits(model: Model, rows: Sequence[Encoded], label_ids: list[int]) -> Tensor:
    """Returns the labels' logits at each step (S, 2), as a model's card would have them read."""
    ids = [torch.tensor(row.ids) for row in rows]
    mask = pad_sequence([torch.ones_like(row) for row in ids], batch_first=True).to(model.device)
    logits = model(pad_sequence(ids, batch_first=True).to(model.device), attention_mask=mask, use_cache=False).logits
    labels = logits[:, :, label_ids].float()
    return torch.cat([own[row.positions] for own, row in zip(labels, rows, strict=True)])


def _distinct(solutions: Path) -> list[Solution]:
    """Returns the solutions that have steps, without repeats, which our scorer would skip at no cost."""
    return list({(row.problem, *row.steps): row for row in read_solutions(solutions) if row.steps}.values())


def _first(items: Sequence[Item], encoder: Encoder, tokens: int) -> list[Item]:
    for count, item in enumerate(items, 1):
        tokens -= len(encoder(*item).ids)
        if tokens <= 0:
            return list(items[:count])
    return list(items)


def _timed(work: Callable[[], Result]) -> tuple[float, float, Result]:
    """Returns the seconds that the work took, its share of padding, and its result."""
    with _recorded_inputs() as inputs:
        started = _clock()
        result = work()
        seconds = _clock() - started
    return seconds, _padding(inputs), result


def _clock() -> float:
    if has_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def _recorded_inputs() -> Iterator[list[Tensor]]:
    """Collects the ids that any model embeds. A model with learnt positions would add those."""
    inputs: list[Tensor] = []

    def record(module: torch.nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if isinstance(module, torch.nn.Embedding):
            inputs.append(torch.atleast_2d(arguments[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        yield inputs


def _padding(inputs: list[Tensor]) -> float:
    """Returns the share of the ids that are zeros at the end of a row."""
    padding = sum(int((ids == 0).flip(1).cumprod(1).sum()) for ids in inputs)
    return padding / sum(ids.numel() for ids in inputs)


def count_padding(model: str, solutions: Path, folder: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yields an architecture, an entry point, its padding, and the tokens that it computes for each of the file's."""
    tokenizer = load_tokenizer(model)
    rows = [row.model_copy(update={"labels": [True] * len(row.steps)}) for row in _distinct(solutions)]
    write_records(folder / "in.jsonl", rows)
    items = [(row.problem, row.steps) for row in rows]
    tokens = sum(len(row.ids) for row in Encoder(Encoding(), tokenizer).many(items))

    def serve(prm: Path) -> None:
        replica = RewardModel(prm)
        for turn in in_shards(items, ITEMS_PER_TURN):
            list(replica.score_each(turn, lambda _: True))

    for architecture in ("llama", "olmo2"):
        prm = folder / architecture
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": 2**15}
        config = AutoConfig.for_model(architecture, eos_token_id=tokenizer.eos_token_id, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(prm)
        tokenizer.save_pretrained(prm)
        CARD.save(prm)
        command = ["score", str(prm), str(folder / "in.jsonl"), "--out", str(prm / "out.jsonl"), "--json"]
        settings = PrmTraining(validation_share=0)
        entry_points: dict[str, Callable[[], object]] = {
            "mshep score": partial(app, command, standalone_mode=False),
            "mshep_rl.score": partial(mshep_rl.score, prm, rows),
            "the server's turns": partial(serve, prm),
            "training": partial(train_reward_model, prm, rows, None, settings, 0, prm / "trained"),
        }
        for name, work in entry_points.items():
            with _recorded_inputs() as inputs:
                work()
            yield architecture, name, f"{_padding(inputs):.1%}", f"{sum(ids.numel() for ids in inputs) / tokens:.2f}"


def main(model: str, solutions: Path, tokens: int | None = None, batch_size: int = 16, padding: bool = False) -> None:
    if padding:
        with tempfile.TemporaryDirectory() as folder:
            counts = list(count_padding(model, solutions, Path(folder)))
        print_table(("architecture", "through", "padding", "tokens computed for each one"), counts)
        return
    print(torch.cuda.get_device_name() if has_gpu() else f"CPU, {torch.get_num_threads()} threads")
    figures = measure(model, solutions, tokens, batch_size)
    print_table(("figure", "value"), [(name, f"{value:.3g}") for name, value in figures.items()])


if __name__ == "__main__":
    typer.run(main)
