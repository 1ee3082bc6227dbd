"""A reward model in this process, and the released models' heads against their authors' methods."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from mshep_rl.errors import DataError, RewardError
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.scorer import TooLong
from tests.unit.scoring.fakes import PROBLEM, STEPS, embedded_ids, save_tiny_prm, uneven_solutions


def test_scores_are_the_softmax_over_two_tokens_in_plain_transformers(untrained_reward_models):
    folder = untrained_reward_models["prm"]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor(tokenizer.encode(f"{PROBLEM}\n{''.join(STEPS)}\n"))
    at_tags = model(ids[None]).logits[0, ids == tokenizer.encode("\n")[0]][1:]
    expected = at_tags[:, tokenizer.encode("+ -")].softmax(-1)[:, 0].tolist()

    longer = (PROBLEM, STEPS * 4)  # Pads the others, which must not change them.
    scores = RewardModel(folder).score([longer, (PROBLEM, STEPS), (PROBLEM, [])])
    assert scores[1:] == [pytest.approx(expected, abs=1e-5), []]
    assert RewardModel(untrained_reward_models["orm"]).score([(PROBLEM, STEPS)]) == [
        pytest.approx(expected[-1:], abs=1e-5)
    ]


def test_an_over_long_solution_is_an_error_not_a_truncation(untrained_reward_models):
    with pytest.raises(DataError, match="past the reward model's limit of 256 tokens"):
        RewardModel(untrained_reward_models["prm"]).score([(PROBLEM, STEPS * 30)])


def test_diverged_weights_are_an_error(untrained_reward_models, tmp_path):
    folder = shutil.copytree(untrained_reward_models["prm"], tmp_path / "prm")
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data.fill_(torch.nan)
    model.save_pretrained(folder)
    with pytest.raises(RewardError, match="NaN"):
        RewardModel(folder).score([(PROBLEM, STEPS)])


def test_a_score_does_not_depend_on_its_batch(untrained_reward_models):
    items = [(PROBLEM + " 1" * k, STEPS[: k % 4]) for k in range(40)]
    together, alone = (RewardModel(untrained_reward_models["prm"], budget) for budget in (None, 1))
    assert together.score(items) == [pytest.approx(row, abs=1e-5) for row in alone.score(items)]
    assert together.batches < 6 and alone.batches == 30


def test_a_packed_model_reads_each_problem_once_and_no_padding(tmp_path):
    rows = uneven_solutions(problems=8)
    with embedded_ids() as passes:
        RewardModel(save_tiny_prm(tmp_path, "llama"), batch_tokens=16384).score_solutions(rows)
    (ids,) = passes
    question_mark = AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids("?")
    assert ids.all() and (ids == question_mark).sum() == 8


@pytest.mark.parametrize("problems", [1, 16])
def test_another_model_reads_a_tenth_of_padding_at_most(tmp_path, problems):
    rows, model = uneven_solutions(problems), RewardModel(save_tiny_prm(tmp_path, "olmo2"))
    with embedded_ids() as passes:
        model.score_solutions(rows)
    assert 0 < len(passes) <= 3 + problems
    assert all(10 * (ids == 0).sum() <= len(ids) <= model.batch_tokens for ids in passes)


@pytest.mark.parametrize("architecture", ["llama", "olmo2"])
@pytest.mark.parametrize("room", [100, 10])
def test_out_of_memory_splits_the_batch(tmp_path, architecture, room):
    def limited(_, arguments):
        if arguments[0].numel() > room:
            raise torch.OutOfMemoryError

    model, items = RewardModel(save_tiny_prm(tmp_path, architecture)), [(f"Start {k} ?", STEPS) for k in range(30)]
    expected = model.score(items)
    model.model.get_input_embeddings().register_forward_pre_hook(limited)
    if room == 10:
        with pytest.raises(RewardError, match="out of memory on one solution"):
            model.score(items)
    else:
        assert model.score(items) == [pytest.approx(row, abs=1e-5) for row in expected]


def test_a_server_gets_each_error_alone_and_no_result_for_what_it_no_longer_wants(untrained_reward_models):
    model = RewardModel(untrained_reward_models["prm"], batch_tokens=1)
    items = [(PROBLEM, STEPS * 30), *[(PROBLEM, STEPS)] * 4]
    found = {}

    def is_wanted(index):
        """The fourth is never wanted, and the fifth only until the second is scored."""
        return index < 3 or (index == 4 and 1 not in found)

    for results in model.score_each(items, is_wanted):
        found.update(results)
    assert isinstance(found[0], TooLong) and (list(found), model.batches) == ([0, 1, 2], 2)


SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
RELEASED_ITEMS = [("What is 2+3?", ["2+3 is 5.", "So:\n5", "It is \\boxed{5}."]), ("Why?", ["So."])]


def by_pieces(tokenizer, opening, steps):
    ids, places = tokenizer.encode(tokenizer.bos_token + opening), []
    for step in steps:
        ids += tokenizer.encode(step) + tokenizer.encode("\n")
        places.append(len(ids) - 1)
    return torch.tensor([ids]), places


def test_skyworks_score_is_the_sigmoid_of_its_one_unit(smollm2_tokenizer, tmp_path):
    settings = transformers.Qwen2Config(vocab_size=len(smollm2_tokenizer), num_key_value_heads=2, **SIZES)
    model, unit = transformers.Qwen2ForCausalLM(settings), torch.nn.Linear(16, 1)
    weights = model.state_dict() | {f"v_head.summary.{name}": value for name, value in unit.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    settings.architectures = ["Qwen2ForRewardModel"]
    for part in (settings, smollm2_tokenizer):
        part.save_pretrained(tmp_path)
    scorer = load_scorer("skywork-o1-open-prm-1.5b", weights=str(tmp_path))
    for (problem, steps), scores in zip(RELEASED_ITEMS, scorer.score(RELEASED_ITEMS), strict=True):
        ids, places = by_pieces(scorer.tokenizer, problem + "\n", steps)
        expected = unit(model.model(ids).last_hidden_state)[0, places, 0].sigmoid()
        assert scores == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_token_classifier_needs_no_card(family, smollm2_tokenizer, tmp_path, caplog):
    settings = transformers.AutoConfig.for_model(family, vocab_size=len(smollm2_tokenizer), **SIZES)
    settings.initializer_range = 0.5
    model = transformers.AutoModelForTokenClassification.from_config(settings).eval()
    for part in (model, smollm2_tokenizer):
        part.save_pretrained(tmp_path)
    for (problem, steps), scores in zip(RELEASED_ITEMS, load_scorer(tmp_path).score(RELEASED_ITEMS), strict=True):
        ids, places = by_pieces(smollm2_tokenizer, problem, steps)
        assert scores == pytest.approx(model(ids).logits.softmax(-1)[0, places, 1].tolist(), abs=1e-5)
    assert "with a line break after each step" in caplog.text
