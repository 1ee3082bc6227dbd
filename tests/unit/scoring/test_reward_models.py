import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mshep_rl.data import read_solutions, write_records
from mshep_rl.errors import ConfigError, DataError, RewardError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.records import Solution
from mshep_rl.scoring.encoding import Encoder, Encoding
from mshep_rl.scoring.model import RewardModel
from tests.helpers import mshep

LAB = Encoding(tag="\n", separator="")
PROBLEM, STEPS = "Start 1 #1 wins 2 ?", ["#1 1 +2 = 3\n", "#2 3\n", "The answer is: 3"]


def solution(steps=STEPS, **fields):
    return Solution(id="1", problem=PROBLEM, answer="3", steps=steps, **fields)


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


@pytest.mark.parametrize("room", [100, 10])
def test_out_of_memory_splits_the_batch(untrained_reward_models, room):
    def limited(_, arguments):
        if arguments[0].numel() > room:
            raise torch.OutOfMemoryError

    model, items = RewardModel(untrained_reward_models["prm"]), [(f"Start {k} ?", STEPS) for k in range(30)]
    expected = model.score(items)
    model._model.get_input_embeddings().register_forward_pre_hook(limited)
    if room == 10:
        with pytest.raises(RewardError, match="out of memory on one solution"):
            model.score(items)
    else:
        assert model.score(items) == [pytest.approx(row, abs=1e-5) for row in expected]


def test_mshep_score_counts_what_is_too_long_and_shows_text_as_text(untrained_reward_models, tmp_path):
    rows = [solution(["[red]a\x1b[2J", "b"]), solution(STEPS * 30, step_scores=[1] * 90)]
    write_records(source := tmp_path / "in.jsonl", rows)
    line = f"score {untrained_reward_models['prm']} {source} --out {tmp_path}/out.jsonl"
    assert "--skip-too-long" in mshep(line).stderr and not (tmp_path / "out.jsonl").exists()
    result = mshep(f"{line} --skip-too-long --show 1")
    first, second = read_solutions(tmp_path / "out.jsonl")
    assert second.step_scores is None and "1 of 2 solutions pass" in result.stderr
    assert f"{first.step_scores[0]:.3f} │ [red]a\\x1b[2J" in result.stdout
