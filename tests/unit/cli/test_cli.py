"""The `mshep` command as a whole: its help, what it loads, and how its subcommands fit together."""

import json
import subprocess
import sys

import pytest

from mshep_rl.cli import COMMANDS
from mshep_rl.data import read_solutions
from tests.helpers import mshep


def test_the_stages_chain_on_files(lab_model, tmp_path):
    short = "max_new_tokens=24 --task lab --json"
    mshep(f"sample {lab_model} lab:validation problems=10 n=4 {short} --out {tmp_path}/s.jsonl")
    ledger = mshep(f"label {lab_model} {tmp_path}/s.jsonl n=2 strategy=paper {short} --out {tmp_path}/l.jsonl")
    encoding = r'encoding.tag="\n" encoding.separator=""'
    mshep(f"train-rm {lab_model} {tmp_path}/l.jsonl steps=3 lr=0.01 {encoding} --task lab --out {tmp_path}/prm")
    mshep(f"score {tmp_path}/prm {tmp_path}/l.jsonl --out {tmp_path}/scored.jsonl")

    rows = read_solutions(tmp_path / "scored.jsonl")
    assert json.loads(ledger.stdout)["completions"] == sum(sum(row.rollouts) for row in rows) > 0
    # An untrained model is never right, so every label is bad, and the PRM learns that.
    assert "step labels are bad" in ledger.stderr
    assert max(score for row in rows for score in row.step_scores) < 0.5
    keys = ("pass_at_1", "self_consistency", "best_of_n", "weighted_vote", "pass_at_n")
    assert json.loads(mshep(f"verify {tmp_path}/scored.jsonl --json").stdout).items() > dict.fromkeys(keys, 0).items()
    assert json.loads(mshep(f"evaluate {lab_model} lab:validation {short}").stdout)["problems"] == 500


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"Example: mshep {command}" in mshep(f"{command} --help").stdout


def loaded_by(lines):
    calls = "".join(f"app({line.split()}, standalone_mode=False); " for line in lines)
    code = f"import sys; from mshep_rl.cli import app; {calls}print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())


def test_the_list_of_commands_loads_none_of_them():
    assert {name for name in loaded_by(["--help"]) if name.startswith("mshep_rl.cli")} == {"mshep_rl.cli"}


def test_no_commands_help_loads_torch_or_ray():
    loaded = loaded_by([f"{command} --help" for command in COMMANDS])
    assert {"mshep_rl.cli.training", "torch", "ray", "transformers"} & loaded == {"mshep_rl.cli.training"}
