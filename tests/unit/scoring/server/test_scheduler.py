"""A served model's sleep, in which its weights wait in host memory."""

import httpx
import pytest
import torch

from mshep_rl.errors import RewardError
from mshep_rl.scoring.client import RewardClient, health
from mshep_rl.scoring.model import RewardModel
from tests.unit.scoring.server.fakes import LOW, save_implicit_prm, serving

ITEMS = [("Start 1", ["#1 2\n", "The answer is: 2"])]


def test_a_model_gives_the_same_scores_after_its_sleep(untrained_reward_models):
    with serving(untrained_reward_models["prm"]) as url:
        client = RewardClient(url, "prm")
        before = client.score(ITEMS)
        client.sleep()
        assert health(url)["asleep"]
        client.wake_up()
        assert not health(url)["asleep"] and client.score(ITEMS) == before


def test_a_request_wakes_a_sleeping_model(untrained_reward_models):
    with serving(untrained_reward_models["prm"]) as url:
        client = RewardClient(url, "prm")
        client.sleep()
        assert len(client.score(ITEMS)[0]) == 2 and not health(url)["asleep"]


def test_both_models_of_an_implicit_prm_move(lab_model, tmp_path, monkeypatch):
    scorer = RewardModel(save_implicit_prm(lab_model, tmp_path / "prm"), device="meta")
    moves = []
    monkeypatch.setattr(torch.nn.Module, "to", lambda model, device: moves.append((id(model), str(device))))
    scorer.sleep()
    scorer.wake_up()
    assert [device for _, device in moves] == ["cpu", "cpu", "meta", "meta"] and len(set(moves)) == 4


def test_a_model_that_starts_asleep_reaches_its_device_only_when_it_wakes_up(untrained_reward_models):
    scorer = RewardModel(untrained_reward_models["prm"], device="meta", asleep=True)
    assert scorer.model.device.type == "cpu"
    scorer.wake_up()
    assert scorer.model.device.type == "meta" and not scorer.asleep


def test_a_model_with_no_room_to_wake_up_in_says_what_to_lower(untrained_reward_models, monkeypatch):
    def no_room(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(RewardModel, "wake_up", no_room)
    with serving(untrained_reward_models["prm"]) as url:
        client = RewardClient(url, "prm")
        client.sleep()
        for call in (client.wake_up, lambda: client.score(ITEMS)):
            with pytest.raises(RewardError, match=r"lower --vllm\.gpu_memory_utilization"):
                call()


@pytest.mark.parametrize("route", ["sleep", "wake_up"])
def test_moving_the_model_needs_the_token(route):
    with serving(LOW, token="sesame") as url:
        assert httpx.post(f"{url}/{route}", trust_env=False).status_code == 401
