"""Math-Shepherd's layout on Mistral's real vocabulary, which comes with vLLM's requirement `mistral_common`.

MATH_SHEPHERD_ROWS may name a file of the released data set, whose every row is then checked.
"""

import json
import os
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from sentencepiece import SentencePieceProcessor
from transformers import MistralConfig

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.models import load_tokenizer
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.layout import LayoutEncoder

VOCABULARY = files("mistral_common") / "data" / "tokenizer.model.v1"
TEXT = "Is a кино 2€?  Why? Step 1: It is 1 + 1. {}\nStep 2: So yes. The answer is: 2 {}"


@pytest.mark.parametrize("legacy", [True, False])
def test_rows_are_rendered_byte_for_byte_and_tokenized_as_on_the_card(tmp_path, legacy):
    shutil.copy(VOCABULARY, tmp_path / "tokenizer.model")
    write_jsonl(tmp_path / "rows.jsonl", [{"input": TEXT.format("ки", "ки"), "label": TEXT.format("+", "-")}])
    source = Path(os.environ.get("MATH_SHEPHERD_ROWS", tmp_path / "rows.jsonl"))
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "add_bos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    MistralConfig().save_pretrained(tmp_path)
    tokenizer, reference = load_tokenizer(tmp_path), SentencePieceProcessor(str(VOCABULARY))
    encoder = LayoutEncoder(load_card("math-shepherd-mistral-7b-prm").layout, tokenizer)
    assert encoder.label_ids == [648, 387]
    for line, row in zip(source.read_bytes().splitlines(), read_solutions(source), strict=True):
        text, encoded = json.loads(line)["input"], encoder(row.problem, row.steps)
        assert encoder.render(row.problem, row.steps) == "<s>" + text
        assert encoded.ids == [1, *reference.encode(text)]
        assert [encoded.ids[position] for position in encoded.positions] == [12902] * len(row.steps)
