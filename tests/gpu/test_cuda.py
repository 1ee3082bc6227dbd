"""Each stage on CUDA in bfloat16, against the same command on the CPU. `make test-gpu` runs these, with no download."""

import json
import os
import subprocess
import sys
from importlib import util
from statistics import fmean

import pytest

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.scoring.client import RewardClient
from mshep_rl.scoring.server.local import served
from tests.conftest import VISIBLE_GPUS
from tests.live.conftest import toy  # noqa: F401

FIRST_GPU = (VISIBLE_GPUS or "0").split(",")[0]
DEVICES = {"cpu": "", "cuda": FIRST_GPU}
TRAINING = ["lr=2e-3", "steps=60", "batch_size=16", 'encoding={"tag": "\\n", "separator": ""}']


def run(device, *arguments):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": DEVICES[device], "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def mshep(device, *arguments):
    return json.loads(run(device, "-m", "mshep_rl", *arguments, "--json"))


@pytest.fixture(scope="module", autouse=True)
def a_gpu(lab_model):
    """Without one, every test fails."""
    code = f"from mshep_rl.models import load_model as load; m = load('{lab_model}')[0]; print(m.device.type, m.dtype)"
    found = run("cuda", "-c", code).strip()
    if found != "cuda torch.bfloat16":
        pytest.fail(f"torch sees no GPU: a model loads as {found}. `mshep doctor` may say why", pytrace=False)


@pytest.fixture(scope="module")
def solutions(tmp_path_factory):
    """A step is good if it ends in 7."""
    path, rows = tmp_path_factory.mktemp("data") / "solutions.jsonl", []
    for k in range(200):
        labels = [(k // 2**j) % 2 == 0 for j in range(k % 4 + 1)]
        steps = [f"#{j + 1} {7 if good else 8}\n" for j, good in enumerate(labels)]
        rows.append({"problem": f"Start {k % 100} {k // 100}", "answer": 7, "steps": steps, "labels": labels})
    write_jsonl(path, rows)
    return path


@pytest.fixture(scope="module")
def prms(lab_model, solutions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prms")
    reports = {
        name: mshep(name, "train-rm", lab_model, solutions, *TRAINING, "--out", folder / name) for name in DEVICES
    }
    return folder, reports


def scores(device, prm, solutions, folder):
    out = folder / f"{prm.name}-on-{device}.jsonl"
    mshep(device, "score", prm, solutions, "--out", out)
    return [score for row in read_solutions(out) for score in row.step_scores]


@pytest.fixture(scope="module")
def reference(prms, solutions):
    return scores("cpu", prms[0] / "cpu", solutions, prms[0])


def test_the_generator_draws_what_the_cpu_draws(toy, solutions, tmp_path):  # noqa: F811
    """A draw that falls near the border between two tokens may differ in bfloat16, and the rest of its text with it."""
    (tmp_path / "task.yaml").write_text("chat: true\nprompt: '{problem}'")
    settings = ["n=2", "max_new_tokens=24", "engine.backend=transformers", "--task", tmp_path / "task.yaml"]
    drawn = {}
    for device in DEVICES:
        mshep(
            device,
            "sample",
            toy / "policy",
            solutions,
            *settings,
            "--keep-duplicates",
            "--out",
            tmp_path / f"{device}.jsonl",
        )
        drawn[device] = read_solutions(tmp_path / f"{device}.jsonl")
    pairs = list(zip(drawn["cpu"], drawn["cuda"], strict=True))
    assert fmean(cpu.text == cuda.text for cpu, cuda in pairs) > 0.6
    assert fmean(len(cpu.steps) == len(cuda.steps) for cpu, cuda in pairs) > 0.85
    assert len({row.text for row in drawn["cuda"]}) > 100


def test_training_follows_the_cpus_loss_and_gives_its_scores(prms, solutions, reference):
    folder, reports = prms
    assert reports["cuda"]["loss"][0] == pytest.approx(reports["cpu"]["loss"][0], rel=0.05)
    assert reports["cuda"]["validation"]["auc"] > 0.95
    assert scores("cpu", folder / "cuda", solutions, folder) == pytest.approx(reference, abs=0.1)


def test_scoring_gives_the_cpus_scores(prms, solutions, reference):
    assert scores("cuda", prms[0] / "cpu", solutions, prms[0]) == pytest.approx(reference, abs=0.02)
    assert min(reference) < 0.2 and max(reference) > 0.8


def test_the_server_gives_the_cpus_scores(prms, solutions, reference, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", DEVICES["cuda"])
    with served(prms[0] / "cpu", tmp_path / "log") as url:
        rows = RewardClient(url, "prm").score([(row.problem, row.steps) for row in read_solutions(solutions)])
    assert [score for row in rows for score in row] == pytest.approx(reference, abs=0.02)


def wide_policy(folder):
    """Saves a model with the lab's tokenizer, and heads that are large enough for vLLM."""
    from mshep_rl.lab.model import new_tokenizer
    from tests.helpers import wide_model

    tokenizer = new_tokenizer()
    ends = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "max_position_embeddings": 256}
    for part in (tokenizer, wide_model(vocab_size=len(tokenizer), initializer_range=0.02, **ends)):
        part.save_pretrained(folder)
    return folder


@pytest.mark.skipif(not util.find_spec("openrlhf"), reason="OpenRLHF is not installed")
@pytest.mark.parametrize("engine", ["built-in", "built-in over gloo", "vllm"])
def test_the_labs_ppo_with_all_models_taking_turns_on_one_gpu(engine, prms, tmp_path):
    if engine == "vllm" and not util.find_spec("vllm"):
        pytest.skip("vLLM is not installed")
    keys = ["orm=null", f"given.prm={prms[0] / 'cpu'}", "ignore_audit=true", "sft.steps=100", "sft.lr=1e-3"]
    keys += ["ppo.iterations=3", "data.validation_problems=8", "data.test_problems=8"]
    keys += ["ppo.flags.algo.advantage.is_correction_level=token"]
    keys += ["ppo.gpu_flags.vllm.enable_sleep=true", "ppo.gpu_flags.ds.enable_sleep=true"]
    if engine == "vllm":
        keys.append(f"model={wide_policy(tmp_path / 'model')}")
    if engine.endswith("gloo"):  # Otherwise the weights go by CUDA IPC.
        keys.append("ppo.gpu_flags.vllm.sync_backend=gloo")
    ppo = mshep("cuda", "run", "lab", *keys, "--out", tmp_path / "run")["ppo"]
    assert ppo["iterations"] == 3 and ppo["weight_change"] > 0
    last = json.loads((tmp_path / "run/ppo/metrics.jsonl").read_text().splitlines()[-1])
    assert abs(last["vllm_kl"]) < 0.02 and last["mshep/steps"] > 1  # The engine has the actor's new weights.
    log = (tmp_path / "run/logs/openrlhf.log").read_text()
    assert "On GPUs" in log and ("Generation: vLLM" in log) == (engine == "vllm") and "gets a replica" in log
