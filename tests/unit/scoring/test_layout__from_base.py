import pytest
import sentencepiece
import transformers

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.models import load_tokenizer
from mshep_rl.scoring.layout import Layout, LayoutEncoder
from tests.unit.models.fakes import save_sentencepiece_model


def test_a_tokenizer_that_gives_other_ids_than_the_cards_is_refused(tmp_path):
    mistral_folder = save_sentencepiece_model(tmp_path)
    reference = sentencepiece.SentencePieceProcessor(str(mistral_folder / "tokenizer.model"))
    released = config.read_yaml(config.find("math-shepherd-mistral-7b-prm", "reward_models"))["layout"]
    ids = {key: reference.piece_to_id(piece) for key, piece in (("good", "▁+"), ("bad", "▁-"), ("tag", "▁ки"))}
    LayoutEncoder(Layout(**released | {"ids": ids}), load_tokenizer(mistral_folder))
    with pytest.raises(ConfigError, match=f"good is {ids['good']}, not 648, bad is .*, not 387, tag is .*, not 12902"):
        LayoutEncoder(Layout(**released), load_tokenizer(mistral_folder))
    with pytest.raises(ConfigError, match="gives other token ids"):
        LayoutEncoder(Layout(**released | {"ids": ids}), transformers.AutoTokenizer.from_pretrained(mistral_folder))
