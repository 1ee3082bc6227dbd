"""Two Ray nodes, each in a network namespace of its own, joined to each other and to nothing else.

The head is in the namespace that `make test-cluster` makes for the tests. They share the disk, as a cluster's nodes do.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.pipeline.stages.ppo import NOTICE
from mshep_rl.runtime.processes import log_tail, supervised
from tests.helpers import alive, mshep, wait_until
from tests.live.launching import ROOT, launched, logged

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "link", "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)}
QUIET |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "DO_NOT_TRACK": "1"}
ENTER = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def shell(line):
    subprocess.run(line, shell=True, check=True)


def network_of(process):
    return Path(f"/proc/{process.pid}/ns/net").readlink()


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Each node has two logical GPUs."""
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("this test makes its own network: run `make test-cluster`")
    logs = tmp_path_factory.mktemp("nodes")
    with ExitStack() as stack:
        holder = stack.enter_context(supervised(["-c", ENTER, "unshare", "--net", "sleep", "inf"], logs / "holder"))
        wait_until(lambda: network_of(holder) != network_of(psutil.Process()))
        there = f"nsenter --target {holder.pid} --net"
        shell(f"ip link add name link type veth peer name link netns {holder.pid}")
        for prefix, address in (("", HEAD), (there, OTHER)):
            shell(f"{prefix} sh -c 'ip addr add {address}/24 dev link && ip link set dev link up && ip link set lo up'")
            shell(f"{prefix} ip route add default dev link")  # Ray finds a node's own address by this route.
        environment = QUIET | {"RAY_TMPDIR": stack.enter_context(tempfile.TemporaryDirectory())}
        started = {}
        for name, prefix, flags in (
            ("head", "", f"--head --node-ip-address {HEAD} --include-dashboard false"),
            ("other", there, f"--address {ADDRESS} --node-ip-address {OTHER}"),
        ):
            line = f"{prefix} {sys.executable} -m tests.cluster.node start --block --num-cpus 4 --num-gpus 2 {flags}"
            variables = environment | {"CUDA_VISIBLE_DEVICES": "-1,-2"}
            process = stack.enter_context(supervised(["-c", ENTER, *line.split()], logs / name, env=variables))
            wait_until(
                lambda p=process, log=logs / name: p.poll() is not None or "Ray runtime started" in log.read_text()
            )
            assert process.poll() is None, log_tail(logs / name, 30)
            started[name] = psutil.Process(process.pid)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in environment.items():
            patch.setenv(name, value)
        yield SimpleNamespace(**started)


def running(node, title):
    found = []
    for child in filter(alive, node.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found += [child] * (title in " ".join(child.cmdline()))
    return found


def test_labelling_across_both_nodes_gives_the_file_of_one_process(nodes, toy, tmp_path):
    steps = ["#1 3\n", "#2 5\n", "The answer is: 8"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": f"Start {k}", "answer": 7, "steps": steps} for k in range(100)])
    (tmp_path / "task.yaml").write_text("chat: true\nprompt: '{problem}'")
    line = f"label {toy}/policy {tmp_path}/in.jsonl n=2 max_new_tokens=24 batch_size=1 --task {tmp_path}/task.yaml"
    line += " strategy=exact"
    command, busy = ["-m", "mshep_rl", *line.split(), "--workers", "3", "--out", f"{tmp_path}/shared.jsonl"], set()
    with supervised(command, tmp_path / "log", env={"RAY_ADDRESS": ADDRESS}) as process:

        def has_ended():
            busy.update(name for name, node in vars(nodes).items() if running(node, "_Worker.work"))
            return process.poll() is not None

        wait_until(has_ended)
    assert process.returncode == 0, log_tail(tmp_path / "log", 30)
    assert busy == {"head", "other"}
    assert mshep(f"{line} --out {tmp_path}/alone.jsonl").exit_code == 0
    assert (tmp_path / "shared.jsonl").read_bytes() == (tmp_path / "alone.jsonl").read_bytes()


def test_ppo_with_a_rank_on_each_node_and_the_reward_model_on_the_engines_other_node(nodes, toy, judges, tmp_path):
    """The four GPUs go to two actor ranks, the engine and the reward model. The server is killed on the way."""
    flags = f"""--mshep.env lab --mshep.shaping paper --mshep.prm {judges["prm"]} --data.max_samples 160
        --algo.advantage.estimator reinforce --algo.kl.init_coef 0 --actor.num_nodes 2 --actor.num_gpus_per_node 1
        --train.micro_batch_size 4 --ckpt.save_steps 10"""
    with launched(toy, tmp_path, flags, address=ADDRESS, module="mshep_rl.train_ppo_ray") as process:
        wait_until(lambda: process.poll() is not None or logged(tmp_path), 600)
        assert process.poll() is None, log_tail(tmp_path / "log", 40)
        places = {
            title: [name for name, node in vars(nodes).items() if running(node, title)]
            for title in ("mshep_rl serve", "RolloutRayActor", "PolicyModelActor")
        }
        server = running(getattr(nodes, places["mshep_rl serve"][0]), "mshep_rl serve")[0]
        token, url = (
            server.environ()["MSHEP_TOKEN"],
            re.search(r"Serving the PRM .* at\s+(\S+)\.", (tmp_path / "log").read_text())[1],
        )
        assert httpx.post(f"{url}/score", json={"items": []}, trust_env=False).status_code == 401
        server.kill()
        assert process.wait(600) == 0, log_tail(tmp_path / "log", 40)
    assert places["mshep_rl serve"] != places["RolloutRayActor"] and places["PolicyModelActor"] == ["head", "other"]
    assert any(b"is back, after" in notice[0] for notice in NOTICE.finditer((tmp_path / "log").read_bytes()))
    assert len(logged(tmp_path)) == 10 and all(row["mshep/steps_paid"] for row in logged(tmp_path))
    assert json.loads((tmp_path / "out" / "config.json").read_text())["model_type"] == "llama"
    files = [path for folder in (tmp_path, Path(os.environ["RAY_TMPDIR"])) for path in folder.rglob("*")]
    assert [path for path in files if path.is_file() and token.encode() in path.read_bytes()] == []
