"""The real reward server, in a thread: who may ask it, what it is known by, and what a hung function does to it."""

import asyncio
import json
import shutil
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx
import pytest
import uvicorn

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.pipeline.fingerprints import check_servers, differences, settings_of, still_hold
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.ppo import reward_models
from mshep_rl.ppo.flags import read_flags
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.processes import free_port
from mshep_rl.scoring import to_file
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.client import RewardClient, health
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer, score_kind
from mshep_rl.scoring.server.app import create_app
from tests.helpers import mshep, stage_of, wait_until

ITEMS = [("p", ["a"])]
FAILING = set()


def low(problem, steps):
    if problem in FAILING:
        raise MemoryError
    return [0.1] * len(steps)


def high(problem, steps):
    if problem == "hang":
        threading.Event().wait()
    return [0.9] * len(steps)


LOW, HIGH = f"{__name__}:low", f"{__name__}:high"


@contextmanager
def serving(source, port=0, **options):
    listener = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(create_app([load_scorer(source)], **options), log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        wait_until(lambda: server.started)
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def implicit_prm(lab_model, tmp_path_factory):
    folder = shutil.copytree(lab_model, tmp_path_factory.mktemp("implicit") / "prm")
    shutil.copytree(lab_model, folder / "reference")
    encoding = Encoding(tag="\n", separator="", readout="implicit")
    Card(kind="prm", encoding=encoding, step_rule="line").save(folder)
    return folder


def rewards_for(prm, shaping="paper"):
    stock = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key gold --vllm.num_engines 1"
    return read_flags(f"{stock} --mshep.env lab --mshep.shaping {shaping} --mshep.prm {prm}".split()).rewards


@pytest.mark.parametrize(("second", "scores"), [(HIGH, [0.9] * 3), (LOW, [0.1] * 3)])
def test_a_file_resumes_only_with_the_scorer_that_began_it(second, scores, tmp_path, monkeypatch):
    monkeypatch.setattr(to_file, "ROWS_AT_ONCE", 1)
    write_jsonl(tmp_path / "in.jsonl", [{"problem": problem, "steps": ["a"]} for problem in "abc"])
    files, port = f"{tmp_path}/in.jsonl --out {tmp_path}/out.jsonl", free_port()
    monkeypatch.setattr(f"{__name__}.FAILING", {"c"})
    with serving(LOW, port) as url:
        assert mshep(f"score {url} {files}").exit_code == 1
    monkeypatch.setattr(f"{__name__}.FAILING", {"a"})  # So the same scorer must resume.
    with serving(second, port) as url:
        assert mshep(f"score {url} {files}").exit_code == 0
    assert [row.step_scores[0] for row in mshep_rl.read_solutions(tmp_path / "out.jsonl")] == scores


def test_a_client_refuses_another_scorer_in_the_middle_of_its_work():
    port = free_port()
    client = RewardClient(f"http://127.0.0.1:{port}", "prm")
    for _ in range(2):
        with serving(LOW, port):
            assert client.score(ITEMS) == [[0.1]]
    with serving(HIGH, port), pytest.raises(RewardError, match="now serves another scorer"):
        client.score(ITEMS)


def test_a_reward_model_is_known_by_its_weights_and_not_by_its_folder(implicit_prm, tmp_path):
    from mshep_rl.lab.model import new_model

    copy = shutil.copytree(implicit_prm, tmp_path / "copy")
    contents = [load_scorer(implicit_prm).content(), load_scorer(copy).content()]
    for part in (copy / "reference", copy):
        new_model(seed=1)[0].save_pretrained(part)
        contents.append(load_scorer(copy).content())
    assert contents[0] == contents[1] and len(set(contents)) == 3


def test_a_stage_is_made_from_what_is_served(untrained_reward_models, tmp_path):
    def settings(url):
        stage = stage_of(load_recipe("lab", [f"given.prm={url}", "orm=null"]), "verify")
        return settings_of(stage.model_copy(update={"model": "m", "problems": {}}), tmp_path)

    with serving(LOW, port := free_port()) as url, serving(LOW) as elsewhere:
        saved = settings(url)
        assert not still_hold(saved, settings(elsewhere))  # A function may have loaded another model there.
    with serving(untrained_reward_models["prm"]) as here, serving(untrained_reward_models["prm"]) as there:
        assert still_hold(settings(here), settings(there))
    with pytest.raises(ConfigError, match=r"scorers\.prm does not answer"):
        check_servers(settings(url))
    assert still_hold(saved, settings(url)) and not still_hold(saved, settings(elsewhere))  # Both are gone.
    with serving(HIGH, port):
        now = settings(url)
    assert not still_hold(saved, now)
    assert differences(saved, now) == "the scorer served as scorers.prm has changed"
    of_an_earlier_release = {key: value for key, value in saved.items() if "served" not in key}
    assert still_hold(of_an_earlier_release, now)


def test_the_launcher_refuses_replicas_of_different_scorers():
    with serving(LOW) as first, serving(LOW) as second, serving(HIGH) as other:
        assert reward_models.check(rewards_for(f"{first},{second}")).rollout.urls == {"prm": (first, second)}
        with pytest.raises(ConfigError, match="serve different scorers"):
            reward_models.check(rewards_for(f"{first},{other}"))


def test_a_scorer_says_what_its_scores_are_from_a_folder_or_a_url(implicit_prm, untrained_reward_models):
    for source, kind in ((implicit_prm, "log_ratios"), (untrained_reward_models["prm"], "probabilities"), (LOW, None)):
        with serving(source) as url:
            assert [score_kind(source), score_kind(url), score_kind(load_scorer(url))] == [kind] * 3
    assert score_kind("lab:oracle") == score_kind(load_scorer("lab:oracle")) == "probabilities"


def test_the_launcher_refuses_a_shaping_for_other_scores(implicit_prm, untrained_reward_models):
    ordinary = untrained_reward_models["prm"]
    for folder, fitting, other in ((implicit_prm, "implicit", "default"), (ordinary, "default", "implicit")):
        with serving(folder) as url:
            for prm in (folder, url):
                reward_models.check(rewards_for(prm, fitting))
                for shaping in (other, "monte-carlo"):
                    with pytest.raises(ConfigError, match=f"use the shaping config {fitting}"):
                        reward_models.check(rewards_for(prm, shaping))
    for stand_in in ("lab:oracle", "monte_carlo"):
        with pytest.raises(ConfigError, match="not log-ratios"):
            reward_models.check(rewards_for(stand_in, "implicit"))
    reward_models.check(rewards_for(LOW, "implicit"))  # A function may return anything.


def test_a_function_that_hangs_fails_its_own_request_and_the_server_goes_on(monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "1")
    monkeypatch.setattr(time_limit, "STALLED_S", 0.0)

    async def ask():
        transport = httpx.ASGITransport(create_app([load_scorer(HIGH)]))
        client = httpx.AsyncClient(transport=transport, base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}] * 500} for problem in ("hang", "p")]
        replies = asyncio.gather(*(client.post("/score", json=body) for body in bodies))
        while (during := (await client.get("/health")).json())["status"] == "ok":
            assert not replies.done()
            await asyncio.sleep(0.01)
        return during, *await replies, (await client.get("/health")).json()

    during, hung, fine, after = asyncio.run(ask())
    assert (during["status"], during["waiting_for"]["function"], after["status"]) == ("stalled", HIGH, "ok")
    assert hung.status_code == 500 and f"{HIGH} timed out on the problem 'hang'" in hung.text
    assert fine.json() == {"step_scores": [[0.9]] * 500}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_a_server_beyond_loopback_is_refused_without_a_token(host, monkeypatch):
    monkeypatch.setenv("MSHEP_TOKEN", " ")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    result = mshep(f"serve {LOW} --host={host}")
    assert result.exit_code == 1 and "needs a token" in result.stderr


def test_the_agents_get_the_token_in_a_form_that_is_never_shown(monkeypatch, caplog):
    monkeypatch.delenv("MSHEP_TOKEN", raising=False)
    token = "open/sesame@:1%41"
    with serving(LOW, token=token) as url, caplog.at_level("INFO"):
        rewards = rewards_for(url)
        (with_token,) = reward_models._with_token([url], token)
        rewards = replace(rewards, rollout=replace(rewards.rollout, urls={"prm": (with_token,)}))
        assert RewardClient(with_token, "prm").score(ITEMS) == [[0.1]]
        assert health(with_token)["status"] == "ok"
        with pytest.raises(RewardError, match="401"):
            RewardClient(url, "prm").score(ITEMS)
    assert "sesame" not in f"{rewards} {rewards.rollout} {json.dumps(rewards.describe())} {caplog.text}"
