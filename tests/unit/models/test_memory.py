"""Both decoders keep to the free memory, and draw the same however it runs out."""

import itertools
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import Gemma4TextConfig, MistralConfig

from mshep_rl.errors import RunError
from mshep_rl.generation import Sampling
from mshep_rl.models import memory, plain_decoder
from mshep_rl.models.memory import Room, is_out_of_memory
from mshep_rl.models.padded_cache import SPARE_TOKENS
from mshep_rl.models.tree_decoder import decoder_for
from tests.helpers import wide_model

PROMPTS = [[4, 6, 9], [4, 6, 9, 3, 5], [4, 6], [7], [4, 6, 9], [8, 9, 3, 3, 3, 3]] * 2
TOKEN_BYTES = 2 * 2 * 2 * 64 * 4  # Keys and values, layers, heads, size, float32.

both_decoders = pytest.mark.parametrize("cache_gib", [0, 1], ids=["plain", "tree"])


@pytest.fixture(autouse=True)
def rows_join_early(monkeypatch):
    monkeypatch.setattr(plain_decoder, "CPU_JOIN_STEPS", 0.5)


def decode(model, cache_gib, prompts=PROMPTS, stops=(1, 2), **sampling):
    finished = []
    sampling = Sampling(**{"max_new_tokens": 6, "batch_size": 6} | sampling)
    decoder = decoder_for(model, stops, cache_gib)
    results = decoder(prompts, range(len(prompts)), sampling, min_new_tokens=2, advance=finished.append)
    assert sum(finished) == len(prompts)
    return results


def assert_same(found, expected):
    assert [(row.ids, row.cut_off) for row in found] == [(row.ids, row.cut_off) for row in expected]
    for own, other in zip(found, expected, strict=True):
        assert own.log_probs == pytest.approx(other.log_probs, abs=1e-3)


def failing(model, fails, error=torch.OutOfMemoryError):
    """Raises the error between two layers, when the cache is half written, if `fails(number of the pass, hidden)`."""
    passes = itertools.count()

    def hook(_, inputs):
        if fails(next(passes), inputs[0]):
            raise error

    return model.model.layers[1].register_forward_pre_hook(hook)


class Allocations(TorchDispatchMode):
    """Adds up the bytes of the tensors that are alive, apart from the model's weights."""

    def __init__(self, model):
        super().__init__()
        self.sizes = {weight.untyped_storage()._cdata: 0 for weight in (*model.parameters(), *model.buffers())}
        self.peak = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor) and (storage := result.untyped_storage())._cdata not in self.sizes:
            self.sizes[storage._cdata] = storage.nbytes()
            weakref.finalize(storage, self.sizes.pop, storage._cdata)
            self.peak = max(self.peak, sum(self.sizes.values()))
        return result


@both_decoders
def test_running_out_in_any_one_pass_changes_nothing(cache_gib):
    model, passes = wide_model(), []
    with failing(model, lambda number, _: passes.append(number)):
        expected = decode(model, cache_gib)
    assert len(passes) > 8
    for chosen in passes:
        with failing(model, lambda number, _, chosen=chosen: number == chosen):
            assert_same(decode(model, cache_gib), expected)


@both_decoders
@pytest.mark.parametrize(
    "fails",
    [lambda number, _: number % 2, lambda _, hidden: hidden.shape[:2].numel() > 11],
    ids=["every other pass", "every large pass"],
)
def test_running_out_again_and_again_changes_nothing(cache_gib, fails):
    model = wide_model()
    expected = decode(model, cache_gib, batch_size=12)
    with failing(model, fails):
        assert_same(decode(model, cache_gib, batch_size=12), expected)


@both_decoders
def test_a_row_that_cannot_fit_alone_is_an_error_that_says_so(cache_gib):
    model = wide_model()
    failing(model, lambda _, hidden: hidden.shape[1] > 30)
    with pytest.raises(RunError, match=r"memory on cpu ran out while generating one row alone .* 40 tokens"):
        decode(model, cache_gib, [*PROMPTS, [5] * 40])


@both_decoders
def test_another_error_is_not_taken_for_a_lack_of_memory(cache_gib):
    model = wide_model()
    failing(model, lambda number, _: number == 1, RuntimeError("device-side assert"))
    with pytest.raises(RuntimeError, match="device-side assert"):
        decode(model, cache_gib)


@both_decoders
def test_free_memory_bounds_the_batch_below_its_given_size(cache_gib, monkeypatch):
    model, rows = wide_model(), []
    expected = decode(model, cache_gib)
    tokens_a_row = 13 if cache_gib else 13 + SPARE_TOKENS
    monkeypatch.setattr(memory, "usable_bytes", lambda _: 4 * tokens_a_row * TOKEN_BYTES)
    model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[:2].numel()))
    assert_same(decode(model, cache_gib, batch_size=1024), expected)
    assert max(rows) == 4


def test_rows_that_outgrow_the_memory_wait_and_go_on_later(monkeypatch):
    model, size = wide_model(), 300 * TOKEN_BYTES
    long = {"prompts": PROMPTS[:8], "stops": (), "max_new_tokens": 16, "batch_size": 8}
    expected, read = decode(model, 0, **long), []
    monkeypatch.setattr(memory, "usable_bytes", lambda _: size)
    monkeypatch.setattr(plain_decoder, "TOKENS_AHEAD", 4)
    model.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].shape[1]))
    assert_same(decode(model, 0, **long), expected)
    assert max(read) > max(map(len, PROMPTS))


def test_the_plain_decoder_stays_within_the_free_memory_and_keeps_none(monkeypatch):
    model, free = wide_model(num_hidden_layers=8), 1000 * 4 * TOKEN_BYTES
    monkeypatch.setattr(memory, "usable_bytes", lambda _: int(memory.GPU_SHARE * free))
    with Allocations(model) as allocations:
        decode(model, 0, PROMPTS * 3, max_new_tokens=4, batch_size=1024)
    assert free / 2 < allocations.peak < free
    assert sum(allocations.sizes.values()) == 0


def test_a_7b_model_on_a_24_gib_card_counts_what_torch_keeps_as_free(monkeypatch):
    model = SimpleNamespace(config=MistralConfig(), dtype=torch.bfloat16, device=torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * 2**30, 24 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 21 * 2**30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 14 * 2**30)
    room = Room.free_for(model, most_rows=1024)
    assert room.token_bytes == 128 * 2**10
    assert [room.rows(tokens) for tokens in (1, 700, 100_000)] == [1024, 82, 1]


def test_layers_whose_heads_differ_each_count_with_their_own():
    sizes = {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 8, "global_head_dim": 16}
    model = SimpleNamespace(config=Gemma4TextConfig(**sizes), dtype=torch.float32, device=torch.device("cpu"))
    assert Room.free_for(model, most_rows=1).token_bytes == 2 * (8 + 16) * 4


def test_running_out_is_known_by_its_class_or_its_words():
    errors = [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory"), RuntimeError("bad shape")]
    assert list(map(is_out_of_memory, errors)) == [True, True, False]
