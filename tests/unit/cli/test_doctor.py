import json
from importlib import util

import pytest

from mshep_rl.runtime import machine
from tests.helpers import mshep

ADAM = "DeepSpeed's own Adam"


@pytest.mark.parametrize(
    ("programs", "due"),
    [
        ({"nvidia-smi": "580.65.06", "nvcc": "Copyright 2005-2025, release 13.0, V13.0.88"}, {}),
        ({"nvidia-smi": "570.86.10", "nvcc": "release 13.1"}, {"the GPUs": "needs the driver 580 or later"}),
        ({"nvidia-smi": "580.65.06", "nvcc": "release 12.8"}, {ADAM: "nvcc is 12.8, but torch was built for CUDA 13"}),
        ({"nvidia-smi": "580.65.06"}, {ADAM: "there is no nvcc"}),
        ({"nvidia-smi": "580.65.06", "nvcc": "release 13.0", "ninja": "broken"}, {ADAM: "pip install ninja"}),
    ],
)
def test_the_doctor_checks_the_driver_and_the_compilers(programs, due, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, output in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(machine, "torch_cuda", lambda: "13.0")
    report = json.loads(mshep("doctor --json").stdout)
    assert report["installed"]["driver"] == programs["nvidia-smi"] and report["missing"].keys() <= {"the GPUs"}
    said = report["missing"] | report["optional"]
    assert said.keys() == {"generation", "packed samples", *due}
    assert all(text in said[name] for name, text in due.items())


def test_mshep_list_names_what_is_shipped():
    names = json.loads(mshep("list --json").stdout)
    assert "orm-vs-step" in names["recipes/ablations"] and "math-shepherd-mistral-7b-prm" in names["reward_models"]


def test_the_doctor_misses_nothing_in_a_whole_install():
    assert json.loads(mshep("doctor --json").stdout)["missing"] == {}


def test_the_doctor_says_how_to_install_what_is_missing(monkeypatch):
    find_spec = util.find_spec
    monkeypatch.setattr(util, "find_spec", lambda name: None if name == "torchdata" else find_spec(name))
    said = mshep("doctor").stdout
    assert "needs torchdata" in said and "pip install" in said
