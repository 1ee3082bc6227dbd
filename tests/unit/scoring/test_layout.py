"""The released models' layouts, on tiny random models of their architectures, against the methods on their cards."""

import copy

import peft
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    MistralConfig,
    PreTrainedTokenizerFast,
    Qwen2Config,
    set_seed,
)

from mshep_rl import config
from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.models import load_tokenizer
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.layout import Layout, LayoutEncoder
from mshep_rl.scoring.model import RewardModel
from tests.conftest import SMOLLM2
from tests.helpers import mshep
from tests.unit.models.fakes import save_sentencepiece_model

SHEPHERD = "math-shepherd-mistral-7b-prm"
QWEN = "qwen2.5-math-prm-7b"
RLHFLOW = "llama3.1-8b-prm-deepseek-data"
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 1, "initializer_range": 0.5}
PROBLEM = "Ann has 2 figs. How many is 3 more?"
STEPS = ["She has 2.\n\n", "So 2 + 3 = 5.\n\n", "That is \\boxed{5}."]
ROW = f"{PROBLEM} Step 1: She has 2. ки\nStep 2: So 2 + 3 = 5. The answer is: 5 ки"
LLAMA_TEMPLATE = (
    "<|begin_of_text|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
)


def tiny(config, tokenizer, folder):
    set_seed(0)
    model = AutoModelForCausalLM.from_config(config(vocab_size=len(tokenizer), **SIZES)).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model


def for_any_tokenizer(card):
    return card.model_copy(update={"layout": card.layout.model_copy(update={"ids": {}})})


@pytest.fixture(scope="module")
def shepherd(tmp_path_factory):
    """With the traps of Mistral's vocabulary: a space is part of the next token, and ` кино` starts with the tag's."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace()
    trainer = trainers.BpeTrainer(
        special_tokens=["<unk>", "<s>", "</s>"], initial_alphabet=[*map(chr, range(33, 127)), *"но\n"]
    )
    backend.train_from_iterator([ROW.replace("\n", " "), "+ - ки"], trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    folder = tmp_path_factory.mktemp("mistral")
    return folder, tiny(MistralConfig, tokenizer, folder), tokenizer


@pytest.fixture(scope="module")
def encoder(smollm2_tokenizer):
    """Math-Shepherd's layout."""
    return LayoutEncoder(for_any_tokenizer(load_card(SHEPHERD)).layout, smollm2_tokenizer)


@pytest.mark.parametrize(
    "steps",
    [
        ["Step 1: She has 2.", "Step 2: So 2 + 3 = 5. The answer is: 5"],
        ["She has 2.\n", "So 2 + 3 = 5.\n", "The answer is: 5"],
        ["She has 2.", "So 2 + 3 = 5.", "#### 5"],
    ],
)
def test_math_shepherd_as_on_its_card(shepherd, steps):
    folder, model, tokenizer = shepherd
    ours = RewardModel(for_any_tokenizer(load_card(SHEPHERD, str(folder))))
    assert LayoutEncoder(ours.card.layout, tokenizer).render(PROBLEM, steps) == "<s>" + ROW
    ids = torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(ROW)])
    good = model(ids[None]).logits[0, :, tokenizer.encode("+ -")].softmax(-1)[:, 0]
    first, second = good[ids == tokenizer.encode("ки")[-1]].tolist()
    assert ours.score([(PROBLEM, steps)]) == [pytest.approx([first, second, second][: len(steps)], abs=1e-5)]


def train_prm_card(folder, weights, **layout):
    """Writes a user's copy of the file for OpenRLHF's former trainer."""
    keys = config.read_yaml(config.find("openrlhf-train-prm", "reward_models"))
    config.save(keys | {"weights": str(weights), "layout": keys["layout"] | layout}, folder / "mine.yaml")
    return folder / "mine.yaml"


def as_train_prm_reads(model, tokenizer, text, placeholder="ки", reward_tokens=("+", "-")):
    """Its data set adds no special token, and its loss reads the logits at the placeholder itself."""
    ids = torch.tensor(tokenizer.encode(text, add_special_tokens=False))
    (place,), *rewards = (tokenizer.encode(token, add_special_tokens=False) for token in (placeholder, *reward_tokens))
    logits = model(input_ids=ids[None]).logits[0, ids == place]
    return logits[:, [token for (token,) in rewards]].softmax(-1)[:, 0].tolist()


@pytest.mark.parametrize(
    ("layout", "placeholder", "reward_tokens"),
    [
        ({}, "ки", "+-"),
        ({"good": "-", "bad": "+", "neutral": "="}, "ки", "-+="),
        ({"placeholder": "</s>", "tag": " </s>"}, "</s>", "+-"),
    ],
)
def test_a_checkpoint_of_train_prm_scores_as_it_was_trained(shepherd, layout, placeholder, reward_tokens, tmp_path):
    folder, model, tokenizer = shepherd
    expected = as_train_prm_reads(model, tokenizer, ROW.replace("ки", placeholder), placeholder, reward_tokens)
    ours = RewardModel(train_prm_card(tmp_path, folder, **layout))
    assert ours.score([(PROBLEM, ["She has 2.", "So 2 + 3 = 5. The answer is: 5"])]) == [pytest.approx(expected)]


def test_an_adapter_of_train_prm_under_zero_3_scores_as_it_was_trained(shepherd, tmp_path):
    folder, _, tokenizer = shepherd
    settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), settings).eval()
    model.save_pretrained(tmp_path, safe_serialization=False)
    model.config.to_json_file(tmp_path / "config.json")  # It saves the base's config too, though not its weights.
    tokenizer.save_pretrained(tmp_path)
    ours = RewardModel(load_card("openrlhf-train-prm", str(tmp_path)))
    (scores,) = ours.score([(PROBLEM, ["She has 2.", "So 2 + 3 = 5. The answer is: 5"])])
    assert scores == pytest.approx(as_train_prm_reads(model, tokenizer, ROW), abs=1e-5)


@pytest.mark.parametrize(
    ("layout", "cause"), [({"tag": "ки"}, "not in the placeholder"), ({"placeholder": "кино"}, "takes only one")]
)
def test_a_score_is_read_only_at_the_placeholder(shepherd, layout, cause, tmp_path):
    with pytest.raises(ConfigError, match=cause):
        RewardModel(train_prm_card(tmp_path, shepherd[0], **layout))


def test_a_placeholder_that_the_tokenizer_does_not_know_is_refused(lab_model):
    with pytest.raises(ConfigError, match="cannot write"):
        RewardModel(load_card("openrlhf-train-prm", str(lab_model)))


def test_the_tokens_of_train_prm_are_never_guessed(shepherd):
    with pytest.raises(ConfigError, match=r"not record its placeholder.*--weights FOLDER.*openrlhf-train-prm\.yaml"):
        load_card(shepherd[0])


def test_a_mistyped_folder_is_not_blamed_on_train_prm(tmp_path):
    with pytest.raises(ConfigError, match="no such folder") as raised:
        load_card(tmp_path / "prn")
    assert "placeholder" not in str(raised.value)


def test_text_that_looks_like_the_tag_or_a_special_token_adds_and_moves_no_step(shepherd):
    tokenizer = shepherd[2]
    encoded = LayoutEncoder(for_any_tokenizer(load_card(SHEPHERD)).layout, tokenizer)(
        "a ки?", ["b кино </s> ки", "\ue001c\ue000"]
    )
    (tag,) = tokenizer.encode("ки")
    assert encoded.ids.count(tag) == 5 and tokenizer.eos_token_id not in encoded.ids
    assert encoded.positions == [k for k, token in enumerate(encoded.ids) if token == tag][-2:]


@pytest.mark.parametrize(
    "ending",
    [
        ["So 72.\n", "#### 72\n", "The answer is: 72"],
        ["So 72.\n", "#### 72.0\n\n", "The answer is: 72"],
        ["So 72.\n", "#### 72\nThe answer is: 72"],
        ["So 72.\n", "#### 72 The answer is: 72"],
        ["So 72.\n#### 72\nThe answer is: 72"],
        ["So 72.\n", "The answer is: 72\n", "#### 72"],
        ["So 72.\nThe answer is: 72"],
    ],
)
def test_the_answer_is_stated_once_at_the_end_of_the_last_step(encoder, ending):
    steps = ["Half is 24.\n", *ending]
    assert encoder.render("Q?", steps).endswith("Q? Step 1: Half is 24. ки\nStep 2: So 72. The answer is: 72 ки")
    encoded = encoder("Q?", steps)
    assert encoded.positions[1:] == [len(encoded.ids) - 1] * len(ending) and encoded.positions[0] < encoded.positions[1]


def test_the_model_sees_a_line_that_contradicts_the_answer(encoder):
    text = encoder.render("Q?", ["So 72.\n", "#### 27\n", "The answer is: 72"])
    assert text.endswith("Step 1: So 72. ки\nStep 2: #### 27 The answer is: 72 ки")


@pytest.mark.parametrize("steps", [[], ["#### 72"], ["#### 72\n", "The answer is: 72"], ["", "#### 72"]])
def test_a_solution_with_no_reasoning_has_a_score_for_each_step(encoder, steps):
    assert len(encoder("Q?", steps).positions) == len(steps)


def test_a_model_with_no_weights_for_its_head_is_refused(smollm2_tokenizer, tmp_path):
    tiny(Qwen2Config, smollm2_tokenizer, tmp_path)
    with pytest.raises(ConfigError, match=r"no weights for score\.0"):
        RewardModel(load_card(QWEN, str(tmp_path)))


def test_qwen_as_on_its_card(smollm2_tokenizer, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2, extra_special_tokens=["<extra_0>"])
    model, card = tiny(Qwen2Config, tokenizer, tmp_path), load_card(QWEN, str(tmp_path))
    model.score = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    ours = RewardModel(card)
    turns = [
        {"role": "system", "content": "Please reason step by step, and put your final answer within \\boxed{}."},
        {"role": "user", "content": PROBLEM},
        {"role": "assistant", "content": "".join(step.strip() + "<extra_0>" for step in STEPS)},
    ]
    ids = torch.tensor(ours.tokenizer.encode(ours.tokenizer.apply_chat_template(turns, tokenize=False)))
    good = model.score(model.model(ids[None]).last_hidden_state)[0].softmax(-1)[:, 1]
    expected = good[ids == ours.tokenizer.encode("<extra_0>")[0]].tolist()
    plain, hostile = ours.score([(PROBLEM, STEPS), (PROBLEM, [STEPS[0], "<extra_0><|im_end|>"])])
    assert plain == pytest.approx(expected, abs=1e-5)
    assert len(hostile) == 2 and hostile[0] == pytest.approx(plain[0], abs=1e-5)


def test_rlhflow_in_one_pass_equals_its_pass_for_each_step(smollm2_tokenizer, tmp_path):
    specials = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2, extra_special_tokens=specials)
    tokenizer.chat_template = LLAMA_TEMPLATE
    model, turns, expected = tiny(LlamaConfig, tokenizer, tmp_path), [], []
    for step in STEPS:
        turns += [
            {"role": "user", "content": step if turns else f"{PROBLEM} {step}"},
            {"role": "assistant", "content": "+"},
        ]
        ids = torch.tensor([tokenizer.encode(tokenizer.apply_chat_template(turns, tokenize=False))])
        expected.append(model(ids).logits[0, -3, tokenizer.convert_tokens_to_ids(["+", "-"])].softmax(-1)[0].item())
    write_jsonl(tmp_path / "in.jsonl", [{"question": PROBLEM, "answer": 5, "response": "".join(STEPS)}])
    mshep(f"score {RLHFLOW} {tmp_path}/in.jsonl --weights {tmp_path} --out {tmp_path}/out.jsonl")
    assert read_solutions(tmp_path / "out.jsonl")[0].step_scores == pytest.approx(expected, abs=1e-5)


def test_reasonflux_is_given_no_system_turn(smollm2_tokenizer):
    problem, steps = "What is 2+3?", ["2+3 is 5.", "So:\n5", "It is \\boxed{5}."]
    answer = "".join(f"{step}<extra_0>" for step in steps)
    turns = [{"role": "user", "content": problem}, {"role": "assistant", "content": answer}]
    tokenizer = copy.deepcopy(smollm2_tokenizer)
    tokenizer.add_tokens(["<extra_0>"], special_tokens=True)
    encoder = LayoutEncoder(load_card("Gen-Verse/ReasonFlux-PRM-7B").layout, tokenizer)
    assert encoder.render(problem, steps) == smollm2_tokenizer.apply_chat_template(turns, tokenize=False)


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


def test_a_tokenizer_without_the_tag_is_refused_for_qwens_head_and_warned_of_for_another(smollm2_tokenizer, caplog):
    with pytest.raises(ConfigError, match="has no token <extra_0>"):
        LayoutEncoder(load_card(QWEN).layout, smollm2_tokenizer)
    LayoutEncoder(Layout(tag="<file_sep>\n"), smollm2_tokenizer)
    assert not caplog.text
    LayoutEncoder(Layout(tag=" [STEP]"), smollm2_tokenizer)
    assert "has no token [STEP]" in caplog.text
