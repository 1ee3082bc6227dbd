import json

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.data.convert import convert
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.layout import LayoutEncoder


def test_trl_trains_on_the_tokens_that_we_score(tmp_path, smollm2_tokenizer):
    steps = ["It is 1 + 2.\n", " So 3.\n\n", "#### 3"]
    source = tmp_path / "in.jsonl"
    write_jsonl(source, [{"problem": "Add.\n", "steps": steps, "labels": [True] * 3}])
    convert(str(source), tmp_path / "trl.jsonl", "trl")
    row = json.loads((tmp_path / "trl.jsonl").read_bytes())
    assert (row["prompt"], row["completions"]) == ("Add.", ["It is 1 + 2.", "So 3.", "#### 3"])

    pieces = [row["prompt"], *(text for step in row["completions"] for text in (step, "\n"))]  # As PRMTrainer joins.
    trained = [smollm2_tokenizer.bos_token_id, *(k for text in pieces for k in smollm2_tokenizer.encode(text))]
    assert LayoutEncoder(load_card("pure-prm-7b").layout, smollm2_tokenizer)("Add.\n", steps).ids == trained
    assert read_solutions(tmp_path / "trl.jsonl")[0].id == read_solutions(source)[0].id
