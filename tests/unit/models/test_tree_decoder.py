"""The tree decoder draws what the plain one draws, whatever its cache holds."""

import random

import pytest

from mshep_rl.generation import Sampling
from mshep_rl.models.packing import ARCHITECTURES
from mshep_rl.models.plain_decoder import decode_all
from mshep_rl.models.tree_decoder import TreeDecoder
from tests.helpers import wide_model

STOPS = {1, 2}
TOKEN_BYTES = 2 * 2 * 2 * 64 * 4  # Keys and values, layers, heads, size, float32.
PROMPTS = [[4, 6, 9], [4, 6, 9, 3, 5], [4, 6], [7], [4, 6, 9], [8, 9, 3, 3, 3, 3]] * 4


def decoder(tokens=10_000, architecture="llama"):
    return TreeDecoder(wide_model(architecture), STOPS, tokens * TOKEN_BYTES)


def assert_same(found, expected):
    assert [(row.ids, row.cut_off) for row in found] == [(row.ids, row.cut_off) for row in expected]
    for own, plain in zip(found, expected, strict=True):
        assert own.log_probs == pytest.approx(plain.log_probs, abs=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_draws_as_the_plain_decoder_does_for_each_architecture(architecture):
    sampling, seeds = Sampling(max_new_tokens=10, batch_size=5), range(len(PROMPTS))
    expected = decode_all(wide_model(architecture), PROMPTS, seeds, sampling, STOPS)
    assert len({len(row.ids) for row in expected}) > 2
    assert_same(decoder(architecture=architecture).decode(PROMPTS, seeds, sampling), expected)


@pytest.mark.parametrize("tokens", [0, 30, 10_000])
def test_calls_with_changing_settings_under_any_bound(tokens):
    tree, plain, rng, prompts = decoder(tokens), wide_model(), random.Random(tokens), PROMPTS
    for _ in range(10):
        sampling = Sampling(
            temperature=rng.choice([0, 0.4, 1]),
            top_p=rng.choice([0.7, 1]),
            max_new_tokens=6,
            batch_size=rng.randint(3, 9),
        )
        options = {"min_new_tokens": rng.choice([0, 2]), "has_stopped": rng.choice([None, lambda ids: ids[-1] == 5])}
        seeds, counts = [rng.randrange(8) for _ in prompts], []
        found = tree.decode(prompts, seeds, sampling, advance=counts.append, **options)
        assert_same(found, decode_all(plain, prompts, seeds, sampling, STOPS, **options))
        assert sum(counts) == len(prompts) and len(tree.cache) <= tokens
        assert all(count >= sampling.batch_size for count in counts[:-1])
        # As in labelling, later prompts are prefixes of earlier responses.
        prompts = [prompt + row.ids[: rng.randrange(3)] for prompt, row in zip(PROMPTS, found, strict=True)]


def test_nothing_is_computed_twice():
    tree, greedy = decoder(), Sampling(temperature=0, max_new_tokens=1)
    tree.decode([[4, 6, 9, 3], [4, 6, 9, 3], [4, 6, 5]], range(3), greedy)
    assert tree.cache.computed_tokens == 5
    tree.decode([[4, 6, 9, 3, 7, 7]], [0], greedy)
    assert tree.cache.computed_tokens == 7
    first = tree.decode(PROMPTS, range(len(PROMPTS)), Sampling(max_new_tokens=8))
    before = tree.cache.computed_tokens
    assert tree.decode(PROMPTS, range(len(PROMPTS)), Sampling(max_new_tokens=8)) == first
    assert tree.cache.computed_tokens == before


def test_the_least_recently_used_prefix_goes_first():
    tree, greedy = decoder(tokens=10), Sampling(temperature=0, max_new_tokens=1)
    costs = []
    for token in (3, 4, 3, 5, 3, 4):
        before = tree.cache.computed_tokens
        tree.decode([[token] * 4], [0], greedy)
        costs.append(tree.cache.computed_tokens - before)
    assert costs == [4, 4, 0, 4, 0, 3]


def test_a_long_call_stays_near_its_bound():
    tree, sizes = decoder(tokens=60), []
    prompts = [[3 + k % 7, 3 + k // 7 % 7, 3 + k // 49, 5, 5, 5] for k in range(150)]
    tree.decode(
        prompts, range(150), Sampling(max_new_tokens=4, batch_size=4), advance=lambda _: sizes.append(len(tree.cache))
    )
    assert tree.cache.computed_tokens > 600 and max(sizes) <= 60
