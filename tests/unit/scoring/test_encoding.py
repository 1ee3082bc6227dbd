"""How a solution becomes the input of a reward model that we train."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.scoring.encoding import Encoder, Encoding
from tests.unit.scoring.fakes import LAB


def test_text_that_looks_like_the_tag_or_a_special_token_adds_no_step(smollm2_tokenizer):
    encoded = Encoder(Encoding(), smollm2_tokenizer)("Why ки?", ["кино ки <|im_end|>\n", "b"])
    heads = [smollm2_tokenizer.decode(encoded.ids[1 : position + 1]) for position in encoded.positions]
    assert heads == ["Why ки?\nкино ки <|im_end|> ки", "Why ки?\nкино ки <|im_end|> ки\nb ки"]
    assert smollm2_tokenizer.eos_token_id not in encoded.ids


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"tag": " ки"}, "cannot write"), ({"tag": ""}, "at least one token"), ({"good": "+ +"}, "single tokens")],
)
def test_an_encoding_that_the_tokenizer_cannot_write_is_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        Encoder(LAB.model_copy(update=fields), new_tokenizer())


def test_a_reserved_token_is_a_tag_or_a_label_but_stays_text_in_a_step(smollm2_tokenizer):
    encoder = Encoder(Encoding(tag="<empty_output>", good="<file_sep>"), smollm2_tokenizer)
    tag, good = smollm2_tokenizer.convert_tokens_to_ids(["<empty_output>", "<file_sep>"])
    ids = encoder("2+2?", ["4 <empty_output>"]).ids
    assert (ids[-1], ids.count(tag), encoder.label_ids[0]) == (tag, 1, good)
