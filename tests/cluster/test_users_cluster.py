"""Asynchronous PPO on two actor ranks, on a cluster that the user started, with their chat template.

Its reward server restarts, and later stays down. Then the run resumes, with the reward model served for it.
"""

import json
from types import SimpleNamespace

import httpx
import psutil
import pytest
import torch

from mshep_rl import config
from mshep_rl.runtime.cluster import LOOPBACK_ONLY
from mshep_rl.runtime.processes import log_tail, supervised
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.server.local import served
from tests import naive
from tests.helpers import alive, wait_until
from tests.live.launching import ROOT, environment, launched, logged, run_to_its_end

GROUP, PROMPTS = 4, 160
SHAPING = """
step: {weight: 1.0, transforms: [{type: clip, at: group_mean}, {type: delta}]}
terminal: {outcome_weight: 1.0, orm_weight: 0.0, no_answer: -0.5}
kl: {placement: loss}
advantage: {estimator: group_norm}
"""
FLAGS = f"""
    --mshep.env lab --train.async_enable --actor.num_gpus_per_node 2 --data.apply_chat_template --data.input_key chat
    --rollout.batch_size 8 --rollout.n_samples_per_prompt {GROUP}
    --rollout.micro_batch_size 2 --train.micro_batch_size 4
    --data.max_samples {PROMPTS} --ckpt.save_steps 2 --ckpt.load_enable --actor.adam.lr 1e-4
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Five logical GPUs: two actor ranks, the reference model, the engine and the reward model."""
    folder = tmp_path_factory.mktemp("cluster")
    command, env = ["-m", "tests.cluster.users_cluster", str(folder / "address"), "5"], environment(folder)
    with (
        pytest.MonkeyPatch.context() as patch,
        supervised(command, folder / "log", env=env | {"RAY_ADDRESS": "local"}, cwd=ROOT) as process,
    ):
        for name, value in LOOPBACK_ONLY.items():
            patch.setenv(name, value)
        wait_until(lambda: process.poll() is not None or (folder / "address").exists())
        assert process.poll() is None, log_tail(folder / "log")
        yield SimpleNamespace(address=(folder / "address").read_text(), process=psutil.Process(process.pid))


@pytest.fixture(scope="module")
def stopped(cluster, toy, judges, tmp_path_factory):
    folder = tmp_path_factory.mktemp("async")
    (folder / "shaping.yaml").write_text(SHAPING)
    flags = f"{FLAGS} --mshep.shaping {folder}/shaping.yaml --ref.num_gpus_per_node 1"

    def wait_for(condition):
        wait_until(lambda: process.poll() is not None or condition(), 600)
        assert process.poll() is None, log_tail(folder / "log", 40)

    first_server = served(judges["prm"], folder / "server")
    url = first_server.__enter__()
    extra = f"--mshep.prm {url} --mshep.retry_seconds 40 --algo.dynamic_filtering_enable"
    with launched(toy, folder, f"{flags} {extra}", address=cluster.address) as process:
        try:
            wait_for(lambda: logged(folder))
        finally:
            first_server.__exit__(None, None, None)
        wait_for(lambda: "does not answer. Retrying" in (folder / "log").read_text())
        with served(judges["prm"], folder / "server", port=httpx.URL(url).port):
            at_restart = len(logged(folder))
            wait_for(lambda: len(logged(folder)) >= at_restart + 3)  # More than the queue can have held.
        status = process.wait(600)
    log, rows = (folder / "log").read_text(), logged(folder)
    return SimpleNamespace(folder=folder, flags=flags, status=status, log=log, rows=rows, url=url)


@pytest.fixture(scope="module")
def resumed(stopped, cluster, toy, judges):
    run_to_its_end(toy, stopped.folder, f"{stopped.flags} --mshep.prm {judges['prm']}", address=cluster.address)
    return stopped.folder


def audits(folder):
    paths = sorted(folder.glob("audit-*.pt"), key=lambda path: int(path.stem.partition("-")[2]))
    return [torch.load(path, weights_only=False) for path in paths]


def test_a_server_that_restarts_is_waited_for_and_one_that_stays_down_stops_the_run(stopped):
    assert stopped.status == 1
    assert f"error: OpenRLHF stopped: the reward server {stopped.url} stayed down for 40 s" in stopped.log
    assert [row["iteration"] for row in stopped.rows] == list(range(1, len(stopped.rows) + 1))


def test_dynamic_filtering_goes_by_correctness(stopped):
    for audit in audits(stopped.folder)[: len(stopped.rows)]:
        right = [rollout.facts.correct for rollout in audit["rollouts"]]
        assert all(0 < sum(right[start : start + GROUP]) < GROUP for start in range(0, len(right), GROUP))


def test_the_run_resumes_from_its_last_checkpoint_to_its_end(stopped, resumed):
    saved, rows = len(stopped.rows) // 2 * 2, logged(resumed)
    assert rows[:saved] == stopped.rows[:saved]
    assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1))
    assert saved < len(rows) <= PROMPTS // 8
    assert rows[saved]["kl"] > 0 and rows[saved]["actor_lr"] < rows[saved - 1]["actor_lr"]  # Weights, and schedule.
    assert (resumed / "out" / "model.safetensors").is_file()
    assert len(list((resumed / "checkpoints" / "_actor").glob(f"global_step{len(rows) // 2 * 2}/*optim*"))) == 2


def test_every_advantage_before_and_after_equals_the_naive_reference(resumed, judges):
    settings = config.read_yaml(resumed / "shaping.yaml") | {"kl": {"coef": 0}}  # It is in the loss.
    settings["advantage"]["baseline"] = "total"  # The default.
    prm, largest = RewardModel(judges["prm"]), 0
    for audit in audits(resumed):
        made = {
            index: batch["advantages"][row, batch["action_mask"][row].bool()].tolist()
            for batch in audit["made"]["ours"]
            for row, index in enumerate(batch["index"])
        }
        rollouts, responses = audit["rollouts"], []
        offline = prm.score([(rollout.problem, rollout.facts.steps) for rollout in rollouts])
        for index, rollout in enumerate(rollouts):
            facts, kl = rollout.facts, [0] * len(made[index])
            assert rollout.problem.startswith("Start") and facts.step_scores == pytest.approx(offline[index], abs=1e-4)
            known = {"scores": facts.step_scores, "correct": facts.correct, "answered": facts.answered}
            responses.append(SimpleNamespace(ends=rollout.step_ends, orm=0, penalty=0, kl=kl, **known))
        for start in range(0, len(responses), GROUP):
            group = responses[start : start + GROUP]
            rewards = naive.token_rewards(settings, group, (-10, 10))
            due = naive.group_advantages(settings, group, rewards)
            if max(map(sum, rewards)) == pytest.approx(min(map(sum, rewards)), abs=1e-9):
                due = [[0] * len(row) for row in due]  # Equal totals give advantages of 0.
            for index, row in enumerate(due, start):
                assert made[index] == pytest.approx(row, abs=1e-4)
                largest = max(largest, max(row) - min(row))  # Only step rewards make a response's tokens differ.
    assert largest > 0.01


def test_the_settings_are_saved_with_their_sources(resumed, judges):
    saved = json.loads((resumed / "out" / "rewards.json").read_text())
    assert saved["shaping"]["kl.estimator"] == {"value": "k3", "source": "default"}
    assert saved["shaping"]["kl.placement"] == {"value": "loss", "source": "config"}
    assert saved["models"] == {"prm": str(judges["prm"])}


def test_a_placement_that_cannot_fit_is_refused_with_the_sum(resumed, stopped, cluster, toy, judges, tmp_path):
    flags = f"{stopped.flags} --mshep.prm {judges['prm']} --mshep.reward_gpus 2"
    with launched(toy, tmp_path, flags, address=cluster.address, module="mshep_rl.train_ppo_ray") as process:
        assert process.wait(120) == 1
    demand = "2 (actor) + 1 (ref) + 1 (vllm) + 2 (--mshep.reward_gpus) = 6 GPUs, and the Ray cluster has 5 free"
    assert demand in (tmp_path / "log").read_text()  # So the cluster is still up, and earlier runs gave all back.
    commands = [child.cmdline() for child in filter(alive, cluster.process.children(recursive=True))]
    assert not any("serve" in command for command in commands)
