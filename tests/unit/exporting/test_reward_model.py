import ast
import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForTokenClassification, AutoTokenizer

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.exporting.reward_model import export_reward_model
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.models import load_model
from mshep_rl.scoring.card import CARD_FILE, Card, load_card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer
from tests.helpers import mshep, wide_model
from tests.unit.scoring.fakes import LAB, PROBLEM, STEPS, save_tiny_prm

ITEMS = [
    (" Is <|im_start|> 2 + 2? ", ["It is 4. ки\n", "  So <|im_end|> 4,\n\nnot  5.", "é 四"]),
    ("Why?", ["So."]),
    ("Why not?", []),
]

RUN_SNIPPETS = """
import json, os, sys

sys.modules.update(mshep_rl=None, peft=None, deepspeed=None)  # Importing them now fails.
items, snippets = json.load(sys.stdin)
scores = {}
for folder, snippet in snippets.items():
    os.chdir(folder)
    names = {}
    exec(snippet, names)
    scores[folder] = [names["score"](*item) for item in items]
print(json.dumps(scores))
"""


def save(folder, tokenizer, architecture="llama", encoding=LAB, kind="prm", dtype=torch.float32, **options):
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 8, "head_dim": 4, "num_attention_heads": 2}
    model = wide_model(architecture, **sizes, num_hidden_layers=1, initializer_range=0.3, **options)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    Card(kind=kind, encoding=encoding, step_rule="paragraph").save(folder)
    return folder


def close_to(scores, tolerance):
    return [pytest.approx(own, abs=tolerance) for own in scores]


def test_the_cards_snippet_gives_our_scores_without_our_package(smollm2_tokenizer, tmp_path):
    cases = {
        "untied": {"encoding": Encoding()},
        "tied": {"tie_word_embeddings": True, "dtype": torch.bfloat16, "encoding": Encoding(tag="<|im_end|>")},
        "spelled": {"kind": "orm", "encoding": Encoding(tag="<|im_end|>", reserved_tokens=False)},
    }
    ours, snippets = {}, {}
    for name, options in cases.items():
        source, out = save(tmp_path / name, smollm2_tokenizer, **options), tmp_path / f"{name}-exported"
        export_reward_model(source, out)
        ours[str(out)] = load_scorer(source).score(ITEMS)
        (snippets[str(out)],) = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    command = [sys.executable, "-I", "-c", RUN_SNIPPETS]
    ran = subprocess.run(command, input=json.dumps([ITEMS, snippets]), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    theirs = json.loads(ran.stdout.splitlines()[-1])
    printed = [json.loads(line) for line in ran.stdout.splitlines()[:-1]]
    promised = [json.loads(re.search(r"print about (.*)\.", snippet)[1]) for snippet in snippets.values()]
    assert printed == close_to(promised, 2e-4)
    assert theirs == {out: close_to(scores, 1e-4) for out, scores in ours.items()}
    assert all(scores[0][0] != pytest.approx(scores[1][0], abs=1e-3) for scores in ours.values())


@pytest.mark.parametrize("cpu_dtype", ["float32", "bfloat16"])
def test_we_read_an_export_as_we_read_its_source(cpu_dtype, tmp_path):
    source = save(tmp_path / "prm", new_tokenizer(), encoding=LAB.model_copy(update={"pooling": "mean"}))
    assert mshep(f"export {source} --out {tmp_path}/out").exit_code == 0
    before, after = (load_scorer(folder, cpu_dtype=cpu_dtype) for folder in (source, tmp_path / "out"))
    assert after.score([(PROBLEM, STEPS)]) == close_to(before.score([(PROBLEM, STEPS)]), 1e-6)
    assert (after.card.step_rule, after.card.trained_step_version, after.card.pooling) == ("paragraph", 1, "mean")


@pytest.mark.parametrize(("after_problem", "separator"), [("", ""), ("\n", ""), ("\n", "\n")])
def test_trls_encoding_gives_our_scores_if_the_card_is_followed(after_problem, separator, tmp_path):
    encoding = Encoding(after_problem=after_problem, tag="+", separator=separator)
    source, out = save(tmp_path / "prm", new_tokenizer(), encoding=encoding), tmp_path / "out"
    export_reward_model(source, out)
    card = (out / "README.md").read_text()

    def text_after(words):
        found = re.search(f"{words} `(.*?)`", card)
        return ast.literal_eval(found[1]) if found else ""

    tokenizer = AutoTokenizer.from_pretrained(out)
    ids, ends = tokenizer.encode(PROBLEM.strip() + text_after("end the prompt with"), add_special_tokens=False), []
    for step in STEPS:
        opening = text_after("but the first with") if ends else ""
        for piece in (opening + step.strip(), text_after("Set that to")):
            ids += tokenizer.encode(piece, add_special_tokens=False)
        ends.append(len(ids) - 1)
    logits = AutoModelForTokenClassification.from_pretrained(out)(torch.tensor([ids])).logits[0, ends]
    assert [logits.softmax(-1)[:, 1].tolist()] == close_to(load_scorer(source).score([(PROBLEM, STEPS)]), 1e-5)


def test_a_whole_run_is_refused_with_the_folders_to_give(tmp_path):
    (tmp_path / "config.yaml").write_text("model: lab")
    assert f"such as {tmp_path}/prm" in " ".join(mshep(f"export {tmp_path} --out {tmp_path}/out").stderr.split())


def test_weights_keep_their_precision(tmp_path):
    export_reward_model(save(tmp_path / "prm", new_tokenizer(), dtype=torch.bfloat16), tmp_path / "out")
    weights = load_file(tmp_path / "out/model.safetensors")
    assert {tensor.dtype for tensor in weights.values()} == {torch.bfloat16} and weights["score.weight"].shape == (2, 8)


def test_an_output_layers_bias_is_exported(tmp_path):
    model, tokenizer = load_model(source := save(tmp_path / "prm", new_tokenizer(), "phi", partial_rotary_factor=1.0))
    torch.nn.init.normal_(model.lm_head.bias)
    model.save_pretrained(source)
    export_reward_model(source, tmp_path / "out")
    bad_and_good = model.lm_head.bias[tokenizer.convert_tokens_to_ids(["-", "+"])]
    assert load_file(tmp_path / "out/model.safetensors")["score.bias"].equal(bad_and_good)


def test_an_adapter_is_exported_merged_and_unrounded(tmp_path):
    model, _ = load_model(save(tmp_path / "prm", new_tokenizer(), dtype=torch.bfloat16))
    peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path / "adapter")
    assert export_reward_model(tmp_path / "adapter", tmp_path / "out")["dtype"] == "float32"
    adapted, exported = (load_scorer(tmp_path / name).score([(PROBLEM, STEPS)]) for name in ("adapter", "out"))
    assert exported == close_to(adapted, 1e-6)


@pytest.mark.parametrize(
    ("architecture", "keys", "reason"),
    [
        ("llama", {"readout": "likelihood"}, "`likelihood` does not read two label tokens"),
        ("llama", {"readout": "implicit"}, "`implicit` does not read two label tokens"),
        ("llama", {"neutral": "="}, "three classes"),
        ("llama", {"caution": 0.5}, "second head"),
        ("gemma2", {}, "caps its logits"),
        ("olmo2", {}, "no token classifier for its architecture, olmo2"),
    ],
)
def test_what_two_labels_cannot_score_is_refused_with_the_reason(architecture, keys, reason, tmp_path):
    source = save(tmp_path / "prm", new_tokenizer(), architecture, LAB.model_copy(update=keys))
    result = mshep(f"export {source} --out {tmp_path}/out")
    assert result.exit_code == 1 and reason in " ".join(result.stderr.split())
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("source", "reason"),
    [("pure-prm-7b", "classifier already"), ("qwen2.5-math-prm-7b", "its authors'"), ("lab:oracle", "or a function")],
)
def test_other_scorers_are_refused_with_the_reason(source, reason, tmp_path):
    assert reason in " ".join(mshep(f"export {source} --out {tmp_path}/out").stderr.split())


def test_an_export_whose_scores_differ_is_not_kept(tmp_path, monkeypatch):
    source = save(tmp_path / "prm", new_tokenizer())
    # The head is then copied from other tokens than the labels.
    monkeypatch.setattr("mshep_rl.exporting.reward_model.Encoder", lambda *_: SimpleNamespace(label_ids=[5, 6]))
    with pytest.raises(ConfigError, match="moves a score by"):
        export_reward_model(source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_a_full_disk_leaves_nothing_half_written(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    source = save_tiny_prm(tmp_path / "prm", "llama")
    monkeypatch.setattr(Card, "save", fail)
    with pytest.raises(RunError, match="no space"):
        export_reward_model(source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_a_folder_with_files_is_never_written_to(untrained_reward_models, tmp_path):
    (tmp_path / "mine").write_text("kept")
    for out in (tmp_path, tmp_path / "mine"):
        with pytest.raises(ConfigError, match="exists already"):
            export_reward_model(untrained_reward_models["prm"], out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_no_local_path_is_exported(untrained_reward_models, tmp_path):
    source = shutil.copytree(untrained_reward_models["prm"], tmp_path / "prm")
    rule = f"{tmp_path}/my-rules.py:cut"
    Card(kind="prm", encoding=LAB, step_rule=rule).save(source)
    (source / "README.md").write_text(f"Trained with mshep-rl, from `{tmp_path}/base`.")
    export_reward_model(source, tmp_path / "out")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "out").iterdir())
    assert json.loads((tmp_path / "out" / CARD_FILE).read_bytes())["step_rule"] == "/my-rules.py:cut"
    load_card(tmp_path / "out").check("it", "prm", rule)
