"""Without our launcher, OpenRLHF gets one reward from our server, our reward function or our agent."""

import pytest
from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.config import shipped
from mshep_rl.errors import DataError
from mshep_rl.scoring import stock
from mshep_rl.scoring.model import RewardModel
from tests.live.one_problem import PROBLEM, PROMPT, RESPONSE, STEPS


@pytest.fixture
def count_notices(caplog):
    stock.say_one_reward_at_the_end.cache_clear()
    return lambda: caplog.text.count("OpenRLHF gives one reward at the end")


@pytest.mark.parametrize("kind", ["prm", "orm"])
def test_it_gets_one_score_from_the_server(in_process, urls, judges, tokenizer, kind):
    executor = SingleTurnAgentExecutor(f"{urls[kind]}/get_reward")
    output = in_process.respond(executor, tokenizer, PROMPT, "3", RESPONSE)
    assert output["reward"] == pytest.approx(min(RewardModel(judges[kind]).score([(PROBLEM, STEPS)])[0]), abs=1e-5)


def test_it_gets_correctness_from_the_reward_function(in_process, tokenizer, count_notices):
    executor = SingleTurnAgentExecutor(str(shipped("reward_models") / "outcome_reward.py"))
    prompt = "The  answer is: 4 \n"  # Decoding respaces it, and its answer is not the response's.
    outputs = [in_process.respond(executor, tokenizer, prompt, gold, RESPONSE) for gold in (3, "4", "1+2=3\n#### 3")]
    assert [output["reward"] for output in outputs] == [1, 0, 1]
    assert in_process.respond(executor, tokenizer, prompt, "4", "#1 1")["reward"] == 0
    assert count_notices() == 1


@pytest.fixture
def reward_from_the_agent(in_process, tokenizer):
    def reward(gold, cut_off=False):
        output = in_process.respond(in_process.agent(), tokenizer, PROMPT, gold, RESPONSE, cut_off)
        _, (batch,) = in_process.make("openrlhf", in_process.parse("outcome"), [output])
        assert batch.info["mshep/steps"].item() == 3
        return batch.info["return"].item()

    return reward


def test_it_gets_correctness_from_the_agent(reward_from_the_agent, count_notices):
    assert [reward_from_the_agent(3), reward_from_the_agent("4"), reward_from_the_agent(3, cut_off=True)] == [1, 0, 0]
    assert count_notices() == 1


def test_the_agent_refuses_a_prompt_with_no_label(reward_from_the_agent):
    with pytest.raises(DataError, match="label_key"):
        reward_from_the_agent("")


def test_the_agent_takes_its_task_from_the_environment(reward_from_the_agent, monkeypatch):
    monkeypatch.setenv("MSHEP_ENV", "gsm8k")  # It takes only `#### 3`.
    assert reward_from_the_agent(3) == 0
