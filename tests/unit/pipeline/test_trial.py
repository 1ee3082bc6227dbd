import json

from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.trial import as_trial
from mshep_rl.runtime import machine
from tests.helpers import mshep, stage_of


def test_a_trial_keeps_the_hardware_and_the_shapes_and_cuts_the_counts(mistral, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    trial = as_trial(mistral)
    assert (trial.ranks, trial.workers, trial.ppo.gpu_flags) == (8, 8, mistral.ppo.gpu_flags)
    assert (trial.sft.micro_batch_size, trial.sft.zero_stage, trial.sft.steps, trial.verify.n) == (4, 3, 2, 4)
    flags = stage_of(trial, "ppo").flags_here()
    assert [flags[name] for name in ("rollout.batch_size", "data.max_samples", "ckpt.save_steps")] == [224, 448, 2]


def test_a_trial_has_a_folder_of_its_own_in_the_runs(tmp_path):
    printed = json.loads(mshep(f"run lab --trial --dry-run --json --out {tmp_path}").stdout)
    assert printed["commands"]["sft"][0].endswith(f"{tmp_path}/trial sft")
    assert printed["sizes"]["ppo"]["problems"] == 2 * 32


def test_a_folder_that_holds_only_a_trial_may_become_the_runs(tmp_path):
    (tmp_path / "trial").mkdir()
    RunFolder(tmp_path, load_recipe("lab")).check()
