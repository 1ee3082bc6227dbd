"""BetaPRM's further head, trained on two ranks under DeepSpeed."""

import subprocess
import sys

import pytest

from mshep_rl.data import write_records
from mshep_rl.runtime.processes import torchrun
from mshep_rl.scoring.model import RewardModel
from tests.helpers import mshep
from tests.unit.scoring.fakes import SHORT_TRAINING, solution


@pytest.mark.parametrize("zero_stage", [2, 3])
def test_it_scores_as_the_model_of_one_process_does(lab_model, tmp_path, zero_stage):
    rows = [solution(labels=[True, hits > 0, True], hits=[4, hits, 8], rollouts=[8] * 3) for hits in range(8)]
    write_records(tmp_path / "rows.jsonl", rows)
    line = f"train-rm {lab_model} {tmp_path}/rows.jsonl {SHORT_TRAINING} labels=beta validation_share=0 --task lab"
    mshep(f"{line} --out {tmp_path}/one")
    words = f"{line} zero_stage={zero_stage} --out {tmp_path}/two".split()
    done = subprocess.run([sys.executable, *torchrun(2), "-m", "mshep_rl", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    one, two = (RewardModel(tmp_path / name).score_solutions(rows)[0].step_scores for name in ("one", "two"))
    assert two == pytest.approx(one, abs=2e-3)
