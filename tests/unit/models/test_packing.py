"""A packed batch gives what a padded one does, from fewer tokens."""

import copy
import random

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.models.packing import ARCHITECTURES, LONGEST_ROW, can_pack, inputs_to_read, logits_at
from tests.helpers import wide_model

ROWS = [[5, 6, 7, 8], [5, 6, 9], [5, 6, 7, 8], [4, 6, 7], [5], [5, 6, 7, 8, 0, 0, 3], [5, 6, 7, 2]]


def batch(rows, wanted=lambda row, position: True):
    places = [(k, position) for k, row in enumerate(rows) for position in range(len(row)) if wanted(k, position)]
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True), torch.tensor(places).T


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_and_gradients_equal_those_of_a_padded_batch(architecture, checkpointing):
    packed = wide_model(architecture).train()
    padded, (ids, places) = copy.deepcopy(packed), batch(ROWS)
    if checkpointing:
        packed.gradient_checkpointing_enable({"use_reentrant": False})
    assert can_pack(packed)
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
    assert inputs["input_ids"].tolist() == [[5, 6, 7, 9, 4, 6, 7]]
    assert inputs["position_ids"].tolist() == [[0, 1, 2, 2, 0, 1, 2]]


@pytest.mark.parametrize(
    ("architecture", "options"),
    [("mistral", {"sliding_window": 2}), ("gemma2", {}), ("llama", {"hidden_size": 64})],
)
@torch.no_grad()
def test_other_models_get_a_padded_batch_and_logits_at_the_places_alone(architecture, options):
    model, (ids, places) = wide_model(architecture, **options), batch(ROWS, lambda _, position: position == 2)
    assert not can_pack(model)
    logits, rows = logits_at(model, ids, places)
    assert len(logits) == 6
    torch.testing.assert_close(logits[rows], model(ids).logits[places[0], places[1]], atol=1e-4, rtol=1e-4)


def test_a_batch_with_a_long_row_is_padded():
    inputs, _ = inputs_to_read(wide_model(), *batch([[1] * (LONGEST_ROW + 1), [1]]))
    assert inputs["input_ids"].shape == (2, LONGEST_ROW + 1)
