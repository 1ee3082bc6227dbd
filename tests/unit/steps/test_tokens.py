"""Where steps end among sampled token ids, on real BPE tokenizers."""

from itertools import accumulate
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from mshep_rl.steps import locate_steps

FALLBACK_TOKENS = ["▁a", "b", "x\ny\n", "<0x0A>", "<0xE2>", "<0x82>", "<0xAC>", "</s>"]


@pytest.fixture(scope="module")
def bpe(smollm2_tokenizer):
    return smollm2_tokenizer


@pytest.fixture(scope="module")
def byte_fallback():
    """Decodes as Llama 2's and Mistral's do: newlines and rare characters are runs of byte tokens."""
    vocab = {"</s>": 0, "▁a": 1, "b": 2, "x\ny\n": 3} | {f"<0x{byte:02X}>": 4 + byte for byte in range(256)}
    backend = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")


def ids_of(tokenizer, *tokens):
    vocab = tokenizer.get_vocab()
    return [vocab[token] for token in tokens]


def test_a_step_ends_on_its_newline_and_the_last_on_end_of_sequence(bpe):
    found = locate_steps(bpe, ids_of(bpe, "One", ".", "Ċ", "Two", "Ċ", "Done", "<|im_end|>"), "line")
    assert (found.steps, found.ends) == (["One.\n", "Two\n", "Done"], [2, 4, 6])


def test_a_newline_merged_into_a_longer_token(bpe):
    # "ĊĊ" is two newlines. "ĊĠĠĠ" ends one step and opens the next.
    found = locate_steps(bpe, ids_of(bpe, "a", "ĊĊ", "b", "ĊĠĠĠ", "Ġc", "<|im_end|>"), "line")
    assert (found.steps, found.ends) == (["a\n\n", "b\n", "    c"], [1, 3, 5])


def test_a_character_split_over_several_tokens(bpe):
    goose = bpe.encode("🪿", add_special_tokens=False)
    assert len(goose) > 2
    newline = ids_of(bpe, "Ċ")
    found = locate_steps(bpe, goose + newline + goose + newline + goose, "^.")
    n = len(goose)
    assert (found.steps, found.ends) == (["🪿\n", "🪿\n", "🪿"], [n, 2 * n + 1, 3 * n + 1])


def test_a_cut_off_response_ends_on_its_last_token_even_inside_a_character(bpe):
    ids = ids_of(bpe, "a", "Ċ", "b") + bpe.encode("🪿", add_special_tokens=False)[:-1]
    found = locate_steps(bpe, ids, "line")
    assert (found.steps, found.ends) == (["a\n", "b\ufffd"], [1, len(ids) - 1])


@pytest.mark.parametrize("tokens", [(), ("<|im_end|>",), ("Ċ", "Ġ", "<|im_end|>")])
def test_an_empty_response_has_no_steps(bpe, tokens):
    found = locate_steps(bpe, ids_of(bpe, *tokens), "line")
    assert (found.steps, found.ends) == ([], [])


def test_ends_follow_the_sampled_ids_not_a_fresh_encoding(bpe):
    ids = ids_of(bpe, "t", "h", "e", "Ċ", "Ċ", "e", "n", "d")
    assert len(bpe.encode("the\n\nend", add_special_tokens=False)) < len(ids)
    assert locate_steps(bpe, ids, "line").ends == [4, 7]


def test_a_newline_in_a_run_of_byte_tokens(byte_fallback):
    euro = [f"<0x{byte:02X}>" for byte in "€".encode()]
    ids = ids_of(byte_fallback, "▁a", "<0x0A>", *euro * 5, "<0x0A>", *euro * 3, "</s>")
    found = locate_steps(byte_fallback, ids, "^.")
    assert (found.steps, found.ends) == (["a\n", "€€€€€\n", "€€€"], [1, 17, 27])


def test_two_steps_can_end_in_one_token(byte_fallback):
    assert locate_steps(byte_fallback, ids_of(byte_fallback, "b", "x\ny\n", "b", "</s>"), "line").ends == [1, 1, 3]


PIECES = ["a", " 12", ".", "\n", "\n\n", "\n   ", "🪿", "é", "龘", ":", "\\[", "\\]", "\nStep 1:"]


@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=25),
    rule=st.sampled_from(["line", "paragraph", "marker", "[2🪿龘]"]),  # This pattern cuts inside tokens too.
)
def test_ends_agree_with_counting_bytes(bpe, pieces, rule):
    ids = [token for piece in pieces for token in bpe.encode(piece, add_special_tokens=False)]
    found = locate_steps(bpe, ids, rule)
    # In a byte-level vocabulary, a token's name has one character for each byte.
    bytes_after = list(accumulate(len(token) for token in bpe.convert_ids_to_tokens(ids)))
    step_bytes = accumulate(len(step.encode()) for step in found.steps)
    assert found.ends == [next(i for i, count in enumerate(bytes_after) if count >= end) for end in step_bytes]


@given(data=st.data())
def test_streaming_finds_the_ends_that_searching_does_even_among_broken_characters(bpe, byte_fallback, data):
    tokenizer = data.draw(st.sampled_from([bpe, byte_fallback]))
    names = ["a", "Ċ", "ĊĊ", "ĊĠĠĠ", "â", "Ĥ", "¬", "<|im_start|>"] if tokenizer is bpe else FALLBACK_TOKENS
    ids = tokenizer.convert_tokens_to_ids(data.draw(st.lists(st.sampled_from(names), max_size=20)))
    unstreamed = Mock(
        ["decode"], added_tokens_decoder=tokenizer.added_tokens_decoder, eos_token=None, decode=tokenizer.decode
    )
    assert locate_steps(tokenizer, ids, "line") == locate_steps(unstreamed, ids, "line")


def test_a_long_response_is_decoded_once(bpe):
    calls = []
    counting = Mock(
        added_tokens_decoder=bpe.added_tokens_decoder,
        backend_tokenizer=bpe.backend_tokenizer,
        decode=lambda ids, **how: calls.append(ids) or bpe.decode(ids, **how),
    )
    assert len(locate_steps(counting, bpe.encode("So x = 2 🪿.\n" * 300), "line").ends) == 300
    assert len(calls) == 1
