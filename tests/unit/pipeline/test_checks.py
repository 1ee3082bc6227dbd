"""What `mshep run` refuses before any work, and what its dry run says."""

import json
import shutil

import pytest

from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.models import footprint
from mshep_rl.pipeline import checks
from mshep_rl.pipeline.checks import as_trial
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.runtime import machine
from tests.helpers import mshep, stage_of
from tests.unit.experiments.fakes import arms


@pytest.fixture
def places(lab_model, untrained_reward_models, tmp_path):
    (tmp_path / "file").touch()
    return {"here": tmp_path, "policy": lab_model, "prm": untrained_reward_models["prm"]}


@pytest.mark.parametrize("trial", ["", "--trial"])
def test_a_run_reports_all_its_refusals_at_once(trial, places):
    keys = """model={prm} task.test={here}/none.jsonl ppo.flags.ds.zero_stage=9 ppo.flags.actor.num_gpus_per_node=-1
        ppo.flags.data.max_len=32 given.orm={here}/none --out {here}/file"""
    result = mshep(f"run lab {trial} {keys.format(**places)}")
    expected = [
        "not a policy",
        "task.test: no such file",
        "zero_stage must",
        "per_node must",
        "max_len 32",
        "is a file",
    ]
    assert result.exit_code == 1 and [text for text in expected if text not in result.stderr] == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("ppo.flags.rollout.micro_batch_size=4096", "OpenRLHF refuses these flags"),
        ("ppo.gpu_flags.ds.zero_stage=9", "ppo.gpu_flags: --ds.zero_stage must"),
        ("model={policy} --out {policy}/run", "is inside the input"),
        ("model={here}/run/sft --out {here}/run", "the stage sft would replace the input"),
    ],
)
def test_a_recipes_dry_run_refuses(keys, message, places):
    shutil.copytree(places["policy"], places["here"] / "run" / "sft")
    result = mshep(f"run lab data.train_problems=9 --dry-run --out {places['here']}/new {keys.format(**places)}")
    assert result.exit_code == 1 and message in result.stderr


def test_too_few_gpus_are_refused_before_any_stage(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(machine, "gpu_count", lambda: 4)
    with pytest.raises(ConfigError, match="has 4 GPUs, and the recipe needs 8 for ranks, 8 for PPO"):
        checks.check(load_recipe("mistral-7b-gsm8k", ["workers=4"]), tmp_path)


def test_a_completer_that_may_see_no_problem_is_refused_before_any_stage(tmp_path):
    with pytest.raises(MshepError, match="sft_unseen has no problem left"):
        checks.check(arms("completer", "data.train_problems=100")["unseen"], tmp_path)


def test_a_dry_run_estimates_each_stage_and_warns_where_this_machine_has_less(mistral, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(footprint, "host_memory", lambda: 200 * footprint.GIB)
    monkeypatch.setattr(footprint, "gpu_memory_here", lambda: 24 * footprint.GIB)
    monkeypatch.setattr(footprint, "free_bytes", lambda _: 300 * footprint.GIB)
    estimates = {name: state.footprint for name, state in checks.dry_run(mistral, tmp_path / "run").items()}
    assert estimates["sft"].disk == estimates["ppo"].disk == 2 * 7_241_732_096
    assert estimates["sft"].host < 4 * 7.24e9 and estimates["ppo"].checkpoints == 2 * 2 * 12 * 7_241_732_096
    assert all(14e9 < own.gpu < 80e9 for name, own in estimates.items() if name != "data")
    for what in ("host memory", "memory on each GPU", "disk"):
        assert any(line.startswith("ppo needs") and f"GiB of {what}" in line for line in caplog.messages)
    assert not any(line.startswith("sample needs") and "disk" in line for line in caplog.messages)


def test_a_trial_keeps_the_hardware_and_the_shapes_and_cuts_the_counts(mistral, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    trial = as_trial(mistral)
    assert (trial.ranks, trial.workers, trial.ppo.gpu_flags) == (8, 8, mistral.ppo.gpu_flags)
    assert (trial.sft.micro_batch_size, trial.sft.zero_stage, trial.sft.steps, trial.verify.n) == (4, 3, 8, 16)
    flags = stage_of(trial, "ppo").flags_here()
    assert [flags[name] for name in ("rollout.batch_size", "data.max_samples", "ckpt.save_steps")] == [896, 1792, 2]


def test_a_trial_has_a_folder_of_its_own_in_the_runs(tmp_path):
    printed = json.loads(mshep(f"run lab --trial --dry-run --json --out {tmp_path}").stdout)
    assert printed["commands"]["sft"][0].endswith(f"{tmp_path}/trial sft")
    assert printed["sizes"]["ppo"]["problems"] == 2 * 64


def test_a_folder_that_holds_only_a_trial_may_become_the_runs(tmp_path):
    (tmp_path / "trial").mkdir()
    RunFolder(tmp_path, load_recipe("lab")).check()
