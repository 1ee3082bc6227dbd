"""A reward model in this process."""

import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mshep_rl.errors import DataError, RewardError
from mshep_rl.scoring.model import RewardModel, is_out_of_memory
from tests.unit.scoring.fakes import PROBLEM, STEPS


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


def test_each_way_of_saying_out_of_memory():
    said = ["CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "CUDA error: out of memory"]
    assert [is_out_of_memory(RuntimeError(text)) for text in (*said, "device-side assert")] == [True, True, False]
