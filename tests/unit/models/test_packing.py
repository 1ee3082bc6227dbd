"""A packed batch gives what a padded one does, from fewer tokens."""

import copy
import random

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.models.packing import ARCHITECTURES, by_length, can_pack, inputs_to_read, logits_at, reads_packed
from tests.helpers import wide_model

ROWS = [[5, 6, 7, 8], [5, 6, 9], [5, 6, 7, 8], [4, 6, 7], [5], [5, 6, 7, 8, 0, 0, 3], [5, 6, 7, 2]]
SECOND_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}


def batch(rows, wanted=lambda row, position: True):
    places = [(k, position) for k, row in enumerate(rows) for position in range(len(row)) if wanted(k, position)]
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True), torch.tensor(places).T


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        *((architecture, {}) for architecture in ARCHITECTURES),
        ("llama", {"hidden_size": 32}),
        ("mistral", {"sliding_window": 3}),
        ("qwen2", SECOND_LAYER_SLIDES),
        ("qwen3", SECOND_LAYER_SLIDES),
    ],
)
def test_logits_and_gradients_equal_those_of_a_padded_batch(architecture, options, checkpointing):
    packed = wide_model(architecture, **options).train()
    padded, (ids, places) = copy.deepcopy(packed), batch(ROWS)
    if checkpointing:
        packed.gradient_checkpointing_enable({"use_reentrant": False})
    logits, rows = logits_at(packed, ids, places)
    expected = padded(ids).logits[places[0], places[1]]
    assert len(logits) == 12
    torch.testing.assert_close(logits[rows], expected, atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(expected)
    for found in (logits[rows], expected):
        (found * weights).mean().backward()
    for own, plain in zip(packed.parameters(), padded.parameters(), strict=True):
        torch.testing.assert_close(own.grad, plain.grad, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(packed(ids).logits, padded(ids).logits)  # It still takes a plain batch.


@torch.no_grad()
def test_random_batches_and_places():
    model, rng = wide_model(), random.Random(0)
    for _ in range(25):
        rows = [rng.choices(range(3), k=rng.randint(1, 9)) for _ in range(rng.randint(1, 8))]
        ids, places = batch(rows, lambda row, position: row == position == 0 or rng.random() < 0.3)
        logits, index = logits_at(model, ids, places)
        torch.testing.assert_close(logits[index], model(ids).logits[places[0], places[1]], atol=1e-4, rtol=1e-4)


def test_only_distinct_prefixes_up_to_the_last_place_are_computed():
    inputs, _ = inputs_to_read(wide_model(), *batch(ROWS, lambda _, position: position <= 2))
    assert inputs["input_ids"].tolist() == [[4, 6, 7, 5, 6, 7, 9]]
    assert inputs["position_ids"].tolist() == [[0, 1, 2, 0, 1, 2, 2]]


@pytest.mark.parametrize(
    ("architecture", "options"),
    [("gemma2", {}), ("llama", {"_attn_implementation": "eager"}), ("llama", {"is_causal": False})],
)
@torch.no_grad()
def test_other_models_get_a_padded_batch_and_logits_at_the_places_alone(architecture, options):
    model, (ids, places) = wide_model(architecture, **options), batch(ROWS, lambda _, position: position == 2)
    assert not reads_packed(model)
    logits, rows = logits_at(model, ids, places)
    assert len(logits) == 6
    torch.testing.assert_close(logits[rows], model(ids).logits[places[0], places[1]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{"sliding_window": 2}, {"hidden_size": 64}, {"attention_dropout": 0.1}])
def test_the_tree_decoder_takes_fewer_models(options):
    model = wide_model("mistral", **options)
    assert reads_packed(model) and not can_pack(model)


def test_long_rows_are_packed_and_attend_with_no_mask_in_the_flash_kernel():
    model = wide_model(hidden_size=16, head_dim=8)
    ids, places = batch([[1] * 1500, [1] * 700 + [2] * 500, [3] * 40], lambda _, position: position % 20 == 19)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch.profiler.profile(record_shapes=True) as profile:
        logits, index = logits_at(model, ids, places)
    calls = [event.input_shapes for event in profile.events() if event.name == "aten::scaled_dot_product_attention"]
    assert [(query[0], query[2], mask) for query, _, _, mask, *_ in calls] == [(2, 1500, []), (1, 40, [])] * 2
    torch.testing.assert_close(logits[index], model(ids).logits[places[0], places[1]], atol=1e-4, rtol=1e-4)


def test_a_packed_batch_is_on_the_models_device():
    model = wide_model("mistral", sliding_window=3).to("meta", torch.bfloat16)
    inputs, places = inputs_to_read(model, *batch(ROWS))
    tensors = [places, *inputs.values(), *vars(inputs["packing"]).values()]
    assert {tensor.device.type for tensor in tensors if torch.is_tensor(tensor)} == {"meta"}
    assert model(**inputs).logits.shape == (1, 12, 12)


def test_groups_hold_each_row_once_with_a_tenth_of_padding_at_most():
    rng = random.Random(0)
    for _ in range(100):
        lengths = [int(rng.lognormvariate(5.5, 0.6)) for _ in range(rng.randint(1, 64))]
        groups = [[lengths[row] for row in group] for group in by_length(lengths)]
        assert sorted(row for group in by_length(lengths) for row in group) == list(range(len(lengths)))
        assert all(10 * sum(group) >= 9 * len(group) * max(group) for group in groups)
    assert by_length([50, 100, 85, 49]) == [[1, 2], [0, 3]]
