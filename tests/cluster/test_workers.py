"""`mshep label` as a process: killed outright, and on Ray workers of which one is killed."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.data.files import follow_jsonl
from tests.helpers import alive, mshep, wait_until

PROBLEMS = 200


@pytest.fixture(scope="module")
def command(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelling")
    rows = [
        {
            "id": k,
            "problem": f"Start {k % 100} {k // 100}",
            "answer": 7,
            "steps": [f"#1 {j}\n", "#2 5\n", "The answer is: 8"],
        }
        for k in range(PROBLEMS)
        for j in range(2)
    ]
    write_jsonl(folder / "in.jsonl", rows)
    (folder / "task.yaml").write_text("chat: true\nprompt: '{problem}'")
    keys = "strategy=exact share=true n=2 max_new_tokens=24 batch_size=1"
    return f"label {toy}/policy {folder}/in.jsonl {keys} --task {folder}/task.yaml --json"


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "out.jsonl"
    ledger = json.loads(mshep(f"{command} batch_size=64 --out {out}").stdout)
    assert len({tuple(row.labels) for row in read_solutions(out)}) == 4  # So the labels do hang on the draws.
    return out.read_bytes(), ledger["completions"]


def start(line):
    arguments = [sys.executable, "-m", "mshep_rl", *line.split()]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=os.environ | {"RAY_ADDRESS": "local"})


def test_after_kill_9_the_same_command_ends_as_an_unbroken_run(command, unbroken, tmp_path):
    out, new_entries = tmp_path / "out.jsonl", follow_jsonl(tmp_path / ".out.jsonl.journal")
    with start(f"{command} --out {out}") as process:
        wait_until(lambda: any(entry.get("done") for entry in new_entries()) or process.poll() is not None)
        process.kill()
    assert 0 < out.stat().st_size < len(unbroken[0])
    with out.open("ab") as file:
        file.write(b'{"id": "half a r')
    again = mshep(f"{command} batch_size=64 --out {out}")
    assert "problems already" in again.stderr
    assert (out.read_bytes(), json.loads(again.stdout)["completions"]) == unbroken


def test_a_killed_workers_shard_is_done_again_and_no_row_is_lost_or_doubled(command, unbroken, tmp_path):
    def both_workers():
        found = []
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "_Worker.work" in " ".join(child.cmdline()):
                    found.append(child)
        return found if len(found) == 2 else None

    out = tmp_path / "out.jsonl"
    with start(f"{command} --workers 2 --out {out}") as process:
        wait_until(lambda: (out.exists() and out.stat().st_size) or process.poll() is not None)
        victim, _ = wait_until(both_workers, 20)
        victim.kill()
        assert out.stat().st_size < len(unbroken[0])
        family = psutil.Process(process.pid).children(recursive=True)
        stdout, _ = process.communicate(timeout=300)
    assert (out.read_bytes(), json.loads(stdout)["completions"]) == unbroken
    assert not list(filter(alive, family))
