"""The real reward server, asked by our client and by OpenRLHF's."""

import asyncio

import httpx
import pytest
from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError, RunError
from mshep_rl.scoring.client import RewardClient, check_server
from mshep_rl.scoring.local_server import served
from mshep_rl.scoring.model import RewardModel

PROBLEM, STEPS = "Start 1 #1 wins 2 ?", ["#1 1 +2 = 3\n", "The answer is: 3"]
PROMPT = PROBLEM + "\n"
QUERY = PROMPT + "".join(STEPS) + " <eos>"


def post(url, **body):
    return httpx.post(url, trust_env=False, **body)


@pytest.fixture(scope="module")
def offline(untrained_judges):
    return RewardModel(untrained_judges["prm"]).score([(PROBLEM, STEPS)])[0]


def test_a_burst_of_requests_gets_the_offline_scores(urls, offline, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")  # Nothing listens there.

    async def burst():
        client = RewardClient(urls["prm"])
        return await asyncio.gather(*(client.step_scores(PROBLEM, STEPS[: k % 3]) for k in range(60)))

    assert asyncio.run(burst()) == [pytest.approx(offline[: k % 3], abs=1e-5) for k in range(60)]
    assert "mshep_solutions_total" in httpx.get(f"{urls['prm']}/metrics", trust_env=False).text


def test_an_outcome_model_gives_one_score_a_solution(urls, offline):
    reply = post(f"{urls['orm']}/score", json={"items": [{"problem": PROBLEM, "steps": STEPS}] * 2})
    assert reply.json() == {"scores": pytest.approx([offline[-1]] * 2, abs=1e-5)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"items": [{"problem": "p"}]}', "items.0.steps: Field required"),
        ('{"items": [{"problem": NaN, "steps": []}]}', "items.0.problem"),
        ('{"items": [{"problem": "\\ud83d", "steps": ["a"]}]}', "items.0.problem"),
        ('{"items": [{"problem": "p", "steps": ["' + "1 " * 300 + '"]}]}', "limit of 256"),
        ("{", "JSON"),
    ],
    ids=range(5),
)
def test_a_bad_request_is_refused_with_its_cause(urls, content, message):
    reply = post(f"{urls['prm']}/score", content=content, headers={"content-type": "application/json"})
    assert reply.status_code == 422
    assert message in reply.json()["detail"]


def test_a_server_of_the_wrong_kind_or_step_rule_is_refused(urls):
    check_server(urls["prm"], "prm", "line")
    with pytest.raises(ConfigError, match="kind orm, where prm is needed"):
        check_server(urls["orm"], "prm", "line")
    with pytest.raises(ConfigError, match="step rule line, but the task's is paragraph"):
        check_server(urls["prm"], "prm", "paragraph")
    with pytest.raises(ConfigError, match="not the URL of a running"):
        check_server(urls["prm"] + "/get_reward", "prm", "line")


def test_a_server_that_cannot_start_says_why(lab_model, tmp_path):
    with pytest.raises(RunError, match="not a reward model's folder"), served(lab_model, tmp_path / "log"):
        pytest.fail("it started")


def test_stock_openrlhf_gets_the_lowest_step_score(urls, offline):
    stock = SingleTurnAgentExecutor(f"{urls['prm']}/get_reward")
    (reply,) = asyncio.run(stock._fetch_rewards_via_http([QUERY], [PROMPT], ["3"]))
    assert reply["rewards"] == pytest.approx(min(offline), abs=1e-5)


def test_stock_openrlhf_loads_the_outcome_reward_function():
    stock = SingleTurnAgentExecutor(str(shipped("reward_models") / "outcome_reward.py"))
    replies = asyncio.run(stock._fetch_rewards_via_func([QUERY] * 3, [PROMPT] * 3, [3, "4", "1+2=3\n#### 3"]))
    assert [reply["rewards"] for reply in replies] == [1, 0, 1]
