"""A model that cannot be packed, trained on two ranks whose solutions' lengths call for different numbers of passes."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from mshep_rl.data import write_records
from mshep_rl.runtime.processes import torchrun
from tests.helpers import mshep
from tests.unit.scoring.fakes import SHORT_TRAINING, save_tiny_prm, uneven_solutions


def weights(folder):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(folder / "model.safetensors").items())])


@pytest.mark.parametrize("zero_stage", [0, 1, 2, 3])
def test_it_ends_as_the_model_of_one_process_does(tmp_path, zero_stage):
    base = save_tiny_prm(tmp_path / "base", "olmo2")
    write_records(tmp_path / "rows.jsonl", uneven_solutions(problems=10))
    line = f"train-rm {base} {tmp_path}/rows.jsonl {SHORT_TRAINING} batch_size=16 steps=4 --task lab"
    mshep(f"{line} --out {tmp_path}/one")
    words = f"{line} zero_stage={zero_stage} micro_batch_size=4 --out {tmp_path}/two".split()
    command = [sys.executable, *torchrun(2), "-m", "mshep_rl", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-6000:]
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    assert (one - two).norm() < 0.01 * (one - weights(base)).norm()
