"""One launch script through `ray job submit`, on a cluster from `ray start`. Run it with `make test-jobs`."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile

import httpx
import psutil
import pytest
from safetensors.torch import load_file, save_file

from mshep_rl.config import shipped
from mshep_rl.runtime.cluster import LOOPBACK_ONLY
from mshep_rl.runtime.processes import log_tail, supervised
from tests.helpers import wait_until
from tests.live.conftest import judges, toy  # noqa: F401
from tests.live.launching import arguments, environment, logged

RAY = ["-m", "ray.scripts.scripts"]
ADDRESS = "http://127.0.0.1:8265"


def serves_jobs():
    try:
        return httpx.get(f"{ADDRESS}/api/jobs/", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def submit(toy, tmp_path_factory):  # noqa: F811
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("Ray's API server must not see a network: run `make test-jobs`")
    log = tmp_path_factory.mktemp("head") / "log"
    start = [*RAY, "start", "--head", "--block", "--num-cpus=8", "--num-gpus=6", "--disable-usage-stats"]

    def submit(folder, flags, status=0):
        # NCCL_DEBUG is one that the launcher sets too, and Ray refuses a variable that is set twice.
        runtime = {"working_dir": str(folder / "code"), "env_vars": environment(folder) | {"NCCL_DEBUG": "INFO"}}
        (folder / "code").mkdir(exist_ok=True)
        script = [
            sys.executable,
            "-m",
            "mshep_rl.train_ppo_ray",
            *arguments(toy, folder, f"--data.max_samples 32 {flags}"),
        ]
        (folder / "code" / "train.sh").write_text(shlex.join(script))
        command = [*RAY, "job", "submit", "--address", ADDRESS, "--runtime-env-json", json.dumps(runtime)]
        done = subprocess.run(
            [sys.executable, *command, "--", "bash", "train.sh"], capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, done.stdout[-4000:] + done.stderr[-2000:]
        assert (folder / "out" / "model.safetensors").is_file() == (status == 0)
        return done.stdout

    with tempfile.TemporaryDirectory() as short:  # A socket's path has a limit.
        env = LOOPBACK_ONLY | {"RAY_TMPDIR": short, "CUDA_VISIBLE_DEVICES": "-1,-2,-3,-4,-5,-6"}
        with supervised(start, log, env=env) as head:
            wait_until(lambda: head.poll() is not None or serves_jobs())
            assert head.poll() is None, log_tail(log)
            yield submit


@pytest.mark.parametrize(
    ("shaping", "arm", "term"),
    [("mine.yaml", "Step-PPO", "step"), ("orm", "ORM-PPO", "orm"), ("outcome", "Outcome-only PPO", "outcome")],
)
def test_the_shaping_flag_alone_chooses_the_arm(submit, judges, tmp_path, shaping, arm, term):  # noqa: F811
    code = tmp_path / "code"
    code.mkdir()
    (code / "mine.yaml").write_text("step: {transforms: [{type: 'my_rewards:constant', value: -0.25}]}")
    (code / "my_rewards.py").write_text("def constant(x, value):\n    return [value] * len(x)\n")
    models = f"--mshep.prm {judges['prm']} --mshep.orm {judges['orm']} --mshep.reward_gpus 2"
    assert f"{arm}, with these values" in submit(tmp_path, f"--mshep.env lab {models} --mshep.shaping {shaping}")
    first, _ = logged(tmp_path)
    assert [name for name in ("step", "orm", "outcome") if first[f"mshep/{name}_reward"]] == [term]
    due = {
        "step": -0.25 * first["mshep/steps"],
        "orm": first.get("mshep/orm_score"),
        "outcome": first["mshep/accuracy"],
    }
    assert first["return"] == pytest.approx(due[term], abs=1e-3)


@pytest.mark.parametrize(
    "flag",
    [
        f"--train.agent_func_path {shipped('envs') / 'agent.py'}",
        f"--reward.remote_url {shipped('reward_models') / 'outcome_reward.py'}",
    ],
    ids=["agent", "function"],
)
def test_with_none_of_our_flags_openrlhf_trains_on_one_reward_at_the_end(submit, tmp_path, flag):
    log = submit(tmp_path, flag)
    assert "(Trainer pid=" in log and "Global step 2" in log
    assert "OpenRLHF gives one reward at the end" in log
    assert logged(tmp_path) == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("nan", "OpenRLHF stopped: .*gave NaN or infinity"), ("missing", ".*its weights did not load")],
)
def test_a_broken_reward_model_stops_the_job_with_the_cause(submit, judges, tmp_path, fault, cause):  # noqa: F811
    weights = shutil.copytree(judges["prm"], tmp_path / "prm") / "model.safetensors"
    broken = {name: tensor * float("nan") for name, tensor in load_file(weights).items()}
    weights.unlink()
    if fault == "nan":
        save_file(broken, weights)
    log = submit(tmp_path, f"--mshep.env lab --mshep.prm {tmp_path}/prm --mshep.reward_gpus 0", status=1)
    assert re.search(f"error: {cause}", log, re.DOTALL)  # Missing weights are refused before Ray starts.
    assert logged(tmp_path) == []
