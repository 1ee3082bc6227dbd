"""Adapters that peft itself saves, scored against peft's own forward pass."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage_record import outside_inputs
from mshep_rl.scoring.card import CARD_FILE, Card, load_card
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.layout import LayoutEncoder
from mshep_rl.scoring.loading import check_files, load_scorer
from tests.helpers import stage_of, wide_model
from tests.unit.scoring.fakes import LAB, PROBLEM, STEPS, save_tiny_prm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def base_in(folder, **options):
    tokenizer = new_tokenizer()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "head_dim": 4, "initializer_range": 0.2}
    for part in (wide_model(**sizes, **options), tokenizer):
        part.save_pretrained(folder / "base")
    return folder / "base"


def adapt(model, folder, task_type="CAUSAL_LM", **options):
    """Saves an adapter whose every trained weight has moved, and returns peft's model."""
    options = {"target_modules": "all-linear", **options}
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type=task_type, r=2, lora_alpha=4, **options))
    for weights in adapted.parameters():
        if weights.requires_grad:
            weights.data += 0.2 * torch.randn_like(weights)
    adapted.save_pretrained(folder / "adapter")
    return adapted.eval()


def label_scores(model, tokenizer, encoding=LAB):
    encoder = Encoder(encoding, tokenizer)
    row = encoder(PROBLEM, STEPS)
    logits = model(input_ids=torch.tensor([row.ids])).logits[0, row.positions]
    return logits[:, encoder.label_ids].float().softmax(-1)[:, 0].tolist()


def scores_of(folder, **options):
    return load_scorer(folder, **options).score([(PROBLEM, STEPS)])[0]


@pytest.fixture
def classifier(tmp_path):
    """The folder of an adapter as TRL's PRMTrainer makes one, and peft's model."""
    model = AutoModelForTokenClassification.from_pretrained(base_in(tmp_path))
    return tmp_path / "adapter", adapt(model, tmp_path, "TOKEN_CLS", target_modules=["q_proj", "up_proj"])


@pytest.mark.parametrize(("cpu_dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
@pytest.mark.parametrize(
    ("tied", "options"),
    [
        (False, {"use_dora": True}),
        (True, {"target_modules": ["q_proj", "lm_head"]}),
        (True, {"target_modules": ["embed_tokens"]}),
        (True, {"modules_to_save": ["lm_head"]}),
    ],
)
def test_a_language_models_adapter_scores_as_in_peft(tied, options, cpu_dtype, tolerance, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(base_in(tmp_path, tie_word_embeddings=tied))
    unadapted = label_scores(model, new_tokenizer())
    expected = label_scores(adapt(model, tmp_path, **options), new_tokenizer())
    Card(kind="prm", encoding=LAB, step_rule="line").save(tmp_path / "adapter")
    assert scores_of(tmp_path / "adapter", cpu_dtype=cpu_dtype) == pytest.approx(expected, abs=tolerance)
    assert unadapted != pytest.approx(expected, abs=2 * tolerance)


def test_a_classifiers_adapter_brings_its_head(classifier):
    folder, model = classifier
    check_files(card := load_card(folder))
    row = LayoutEncoder(card.layout, new_tokenizer())(PROBLEM, STEPS)
    expected = model(input_ids=torch.tensor([row.ids])).logits[0, row.positions].softmax(-1)[:, 1].tolist()
    assert scores_of(folder) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("tied", [False, True])
def test_an_adapter_brings_the_tokens_that_it_added(tied, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(base_in(tmp_path, tie_word_embeddings=tied))
    tokenizer, encoding = new_tokenizer(), LAB.model_copy(update={"tag": "<step>"})
    tokenizer.add_tokens(["<step>"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    expected = label_scores(adapt(model, tmp_path), tokenizer, encoding)
    tokenizer.save_pretrained(tmp_path / "adapter")
    Card(kind="prm", encoding=encoding, step_rule="line").save(tmp_path / "adapter")
    assert scores_of(tmp_path / "adapter") == pytest.approx(expected, abs=1e-5)


def test_an_adapter_of_our_prm_reads_as_that_prm_does_and_says_so(tmp_path, caplog):
    adapted = adapt(AutoModelForCausalLM.from_pretrained(save_tiny_prm(tmp_path / "prm", "llama")), tmp_path)
    assert scores_of(tmp_path / "adapter") == pytest.approx(label_scores(adapted, new_tokenizer()), abs=1e-5)
    assert "as its base" in caplog.text


def test_a_language_models_adapter_with_no_card_is_refused(tmp_path):
    adapt(AutoModelForCausalLM.from_pretrained(base_in(tmp_path)), tmp_path)
    with pytest.raises(ConfigError, match=f"there is no {CARD_FILE}.*openrlhf-train-prm.yaml"):
        load_scorer(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("score.", "lacks the classifier's trained head"), ("score.bias", "score.bias"), ("1.mlp", "no weights for")],
)
def test_no_weight_is_left_random(classifier, lost, cause):
    file = classifier[0] / "adapter_model.safetensors"
    save_file({name: tensor for name, tensor in load_file(file).items() if lost not in name}, file)
    with pytest.raises(ConfigError, match=cause):
        load_scorer(classifier[0])


def test_a_missing_base_is_named_before_anything_loads(classifier, tmp_path):
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(ConfigError, match=f"base model of the adapter.*{tmp_path}/base.*base_model_name_or_path"):
        check_files(load_card(classifier[0]))


@pytest.mark.parametrize(
    ("sizes", "cause"), [({"num_hidden_layers": 1}, "no place for"), ({"intermediate_size": 8}, "size mismatch")]
)
def test_another_base_is_refused(classifier, sizes, cause, tmp_path):
    base_in(tmp_path, **sizes)
    with pytest.raises(ConfigError, match=f"does not fit.*{cause}"):
        load_scorer(classifier[0])


def test_a_scorer_is_known_by_its_adapters_settings_and_base(classifier, tmp_path):
    folder = classifier[0]
    contents = [load_scorer(folder).content()]
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"lora_alpha": 8}))
    contents.append(load_scorer(folder).content())
    base_in(tmp_path, rms_norm_eps=0.1)
    assert len({*contents, load_scorer(folder).content()}) == 3


def test_a_recipe_takes_an_adapter_and_notices_a_new_base(classifier, tmp_path):
    assert load_card(classifier[0]).full_model() == str(tmp_path / "base")
    stage = stage_of(load_recipe("lab", [f"given.prm={classifier[0]}"]), "ppo")
    before = outside_inputs(stage)
    base_in(tmp_path, rms_norm_eps=0.1)
    assert outside_inputs(stage) != before
