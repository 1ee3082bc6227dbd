import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mshep_rl.errors import ConfigError, DataError, RewardError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Encoder, Encoding
from mshep_rl.scoring.model import RewardModel
from mshep_rl.tasks import load_task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.reward_model import orm_example, prm_example, train_reward_model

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


def test_scores_are_the_softmax_over_two_tokens_in_plain_transformers(untrained_judges):
    folder = untrained_judges["prm"]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor(tokenizer.encode(f"{PROBLEM}\n{''.join(STEPS)}\n"))
    at_tags = model(ids[None]).logits[0, ids == tokenizer.encode("\n")[0]][1:]
    expected = at_tags[:, tokenizer.encode("+ -")].softmax(-1)[:, 0].tolist()

    longer = (PROBLEM, STEPS * 4)  # Pads the others, which must not change them.
    scores = RewardModel(folder).score([longer, (PROBLEM, STEPS), (PROBLEM, [])])
    assert scores[1:] == [pytest.approx(expected, abs=1e-5), []]
    assert RewardModel(untrained_judges["orm"]).score([(PROBLEM, STEPS)]) == [pytest.approx(expected[-1:], abs=1e-5)]


def test_an_over_long_solution_is_an_error_not_a_truncation(untrained_judges):
    with pytest.raises(DataError, match="past the reward model's limit of 256"):
        RewardModel(untrained_judges["prm"]).score([(PROBLEM, STEPS * 30)])


def test_diverged_weights_are_an_error(untrained_judges, tmp_path):
    folder = shutil.copytree(untrained_judges["prm"], tmp_path / "prm")
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data.fill_(torch.nan)
    model.save_pretrained(folder)
    with pytest.raises(RewardError, match="NaN"):
        RewardModel(folder).score([(PROBLEM, STEPS)])


def test_targets():
    encode = Encoder(LAB, new_tokenizer())
    row = solution(labels=[True, False, True], soft_labels=[0.5, 0, 1], correct=True)
    ends = encode(PROBLEM, STEPS).positions
    for example, settings, positions, targets in [
        (prm_example, PrmTraining(), ends, [1, 0, 1]),
        (prm_example, PrmTraining(labels="soft"), ends, [0.5, 0, 1]),
        (prm_example, PrmTraining(until_first_bad=True), ends[:2], [1, 0]),
        (orm_example, OrmTraining(), ends[2:], [1]),
        (orm_example, OrmTraining(every_step=True), ends, [1, 1, 1]),
    ]:
        encoded, found = example(row, settings, encode)
        assert (encoded.positions, found) == (positions, targets)
    with pytest.raises(DataError, match="only strategy=paper"):
        prm_example(solution(labels=[True] * 3), PrmTraining(labels="soft"), encode)


def test_a_prm_learns_each_steps_own_soft_label(lab_model, tmp_path, caplog):
    rows = [
        solution(labels=[True] * 3, soft_labels=[0.9, 0.2, 0.6]),
        solution(["#1 5\n", "#2 5"], labels=[True] * 2, soft_labels=[0.1, 0.8]),
    ]
    too_long = solution(STEPS * 30, labels=[True] * 90, soft_labels=[1] * 90)
    settings = PrmTraining(encoding=LAB, labels="soft", lr=2e-3, steps=80, batch_size=2)
    report = train_reward_model(lab_model, [*rows, too_long], load_task("lab"), settings, 0, tmp_path)
    for scored in RewardModel(tmp_path).score_solutions(rows):
        assert scored.step_scores == pytest.approx(scored.soft_labels, abs=0.05)
    assert report["too_long"] == 1
    assert "Left out 1 of 3" in caplog.text
