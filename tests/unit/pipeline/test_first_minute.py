"""What the launcher and `mshep run` refuse before any work, and what their dry runs say."""

import json
import shutil

import httpx
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError
from transformers import Gemma3Config, MistralConfig, Qwen3_5Config

from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.models import config_once_trained, footprint
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.gpus import GpuPool
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.trial import as_trial
from mshep_rl.ppo import reward_models
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.launcher import launch
from mshep_rl.runtime import machine
from tests.helpers import mshep, stage_of


@pytest.fixture
def places(lab_model, untrained_reward_models, tmp_path):
    write_jsonl(tmp_path / "prompts.jsonl", [{"input": f"Start {k}", "answer": "7"} for k in range(28)])
    (tmp_path / "few.json").write_text(json.dumps([{"input": "Start 1", "answer": "7"}] * 4, indent=1))
    (tmp_path / "file").touch()
    return {"here": tmp_path, "policy": lab_model, "prm": untrained_reward_models["prm"]}


def dry_run(places, flags=""):
    line = """--mshep.dry_run --mshep.env lab --mshep.prm {prm} --actor.model_name_or_path {policy} --vllm.num_engines 1
        --data.prompt_dataset {here}/prompts.jsonl --data.label_key answer --ckpt.output_dir {here}/out
        --data.max_len 96
        --rollout.batch_size 16 --rollout.micro_batch_size 4 --train.batch_size 8 --actor.num_gpus_per_node 2 """
    launch((line + flags).format(**places).split())


FAULTS = {
    "--actor.num_gpus_per_node 0": "num_gpus_per_node must be more than 0",
    "--vllm.num_engines -1": "num_engines must be more than 0",
    "--ds.zero_stage 9": "zero_stage must be 0, 1, 2 or 3",
    "--train.max_tokens_per_gpu 0": "max_tokens_per_gpu must be more than 0",
    "--rollout.batch_size 4": "OpenRLHF refuses these flags",
    "--rollout.max_new_tokens 128": "max_len 96 leaves no room",
    "--actor.model_name_or_path {here}/none": "no such model folder",
    "--actor.model_name_or_path {prm}": "is a reward model, not a policy",
    "--actor.model_name_or_path math-shepherd-mistral-7b-prm": "is a reward model, not a policy",
    "--data.prompt_dataset {here}/none.jsonl": "no such file",
    "--data.label_key gold": "label_key is gold, but the prompts' columns are",
    "--ckpt.output_dir {here}/file/out": "file is a file",
    "--ckpt.output_dir {policy}": "holds an input model",
    "--ckpt.output_dir {prm}": "holds an input model",
    "--ds.lora.rank 8": "with --ds.lora.rank, vLLM could not",
    "--ds.load_in_4bit": "with --ds.load_in_4bit, vLLM could not",
    "--ds.param_dtype fp16": "use bf16",
    "--mshep.shaping.step.wieght 2": "did you mean step.weight",
    "--actor.adam.rl 1": "did you mean --actor.adam.lr",
    "--data.prompt_dataset {here}/few.json --data.input_key text": "input_key is text, but the prompts' columns",
    "--ds.zero_stage 9 --rollout.batch_size 4": "OpenRLHF refuses these flags",
    "--vllm.num_engines 8 --data.max_len 2048": "vLLM refuses --data.max_len 2048",
}


@pytest.mark.parametrize("flags", FAULTS)
def test_the_launcher_refuses(flags, places):
    with pytest.raises(MshepError, match=FAULTS[flags]):
        dry_run(places, flags)


def test_the_launcher_reports_all_its_refusals_at_once(places):
    chosen = [list(FAULTS)[k] for k in (0, 2, 5, 7, 9, 11, 16, 17, 18)]
    with pytest.raises(ConfigError, match="9 things must be mended") as refused:
        dry_run(places, " ".join(chosen))
    assert [flags for flags in chosen if FAULTS[flags] not in str(refused.value)] == []


def test_the_launchers_dry_run_gives_the_size_and_starts_nothing(places, capsys):
    dry_run(places)
    assert "28 prompts, 16 at a time: 2 iterations." in capsys.readouterr().out
    assert not (places["here"] / "out").exists()


def test_with_no_gpu_a_dry_run_checks_flags_that_need_one_as_for_gpus(places, capsys, caplog):
    flags = "--ds.packing_samples --ref.num_gpus_per_node 2 --critic.num_gpus_per_node 2"
    dry_run(places, flags)
    assert "= 8 GPUs" in capsys.readouterr().out and "no GPU for --ds.packing_samples" in caplog.text
    with pytest.raises(ConfigError, match=r"vLLM refuses --data\.max_len 2048"):
        dry_run(places, f"{flags} --data.max_len 2048")


@pytest.mark.parametrize("flag", ["--actor.model_name_or_path", "--mshep.prm"])
def test_a_dry_run_warns_of_a_hub_that_is_away_and_refuses_a_name_that_it_lacks(flag, places, monkeypatch, caplog):
    def refuse_with(error):
        def download(*_, **__):
            raise error

        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        monkeypatch.setattr("transformers.utils.hub.hf_hub_download", download)

    refuse_with(LocalEntryNotFoundError("no network"))
    dry_run(places, f"{flag} nobody/nothing")
    assert "Not checked, and a real run would stop here: nobody/nothing" in caplog.text
    refuse_with(RepositoryNotFoundError("404", response=httpx.Response(404, request=httpx.Request("GET", "/"))))
    with pytest.raises(ConfigError, match="nobody/nothing: no such"):
        dry_run(places, f"{flag} nobody/nothing")


def test_ppo_is_checked_against_the_config_that_fine_tuning_will_save():
    assert not hasattr(config_once_trained(Qwen3_5Config()), "vision_config")
    assert hasattr(config_once_trained(Gemma3Config()), "vision_config")


def test_single_shaping_values_are_overridden_and_named_as_the_source():
    line = """--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 1
        --mshep.env lab --mshep.prm p --mshep.shaping clip --mshep.shaping.terminal.no_answer -1
        --mshep.shaping.kl.coef=1e-3 --mshep.shaping.step.transforms.0.at 0.25"""
    plan = read_flags(line.split())
    table = plan.rewards.resolved.table()
    assert table["terminal.no_answer"] == {"value": -1, "source": "--mshep.shaping.terminal.no_answer"}
    assert (plan.flags["algo.kl.init_coef"], table["step.transforms"]["value"][0]["at"]) == (0.001, 0.25)
    assert table["step.weight"]["source"] == "config"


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


@pytest.fixture
def mistral(smollm2_tokenizer, tmp_path, monkeypatch):
    """The paper's recipe with the real config of Mistral-7B, and no weights."""
    from mshep_rl.pipeline import preview
    from tests import full_size

    full_size.write_inputs(smollm2_tokenizer, tmp_path)
    monkeypatch.setattr(preview, "load_config", lambda _: MistralConfig())
    keys = [key for key in full_size.overrides("mistral-7b-gsm8k", tmp_path) if str(tmp_path) in key]
    return load_recipe("mistral-7b-gsm8k", [*keys, "data.validation_problems=2"])


def test_a_dry_run_estimates_each_stage_and_warns_where_this_machine_has_less(mistral, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(footprint, "_host_memory", lambda: 200 * footprint.GIB)
    monkeypatch.setattr(footprint, "_gpu_memory", lambda: 24 * footprint.GIB)
    monkeypatch.setattr(footprint, "free_bytes", lambda _: 300 * footprint.GIB)
    estimates = {name: state.footprint for name, state in runner.dry_run(mistral, tmp_path / "run").items()}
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
    assert (trial.sft.micro_batch_size, trial.sft.zero_stage, trial.sft.steps, trial.verify.n) == (4, 3, 2, 4)
    flags = stage_of(trial, "ppo").flags_here()
    assert [flags[name] for name in ("rollout.batch_size", "data.max_samples", "ckpt.save_steps")] == [224, 448, 2]


def test_a_trial_has_a_folder_of_its_own_in_the_runs(tmp_path):
    printed = json.loads(mshep(f"run lab --trial --dry-run --json --out {tmp_path}").stdout)
    assert (
        printed["commands"]["sft"][0].endswith(f"{tmp_path}/trial sft")
        and printed["sizes"]["ppo"]["problems"] == 2 * 32
    )
    (tmp_path / "trial").mkdir()
    RunFolder(tmp_path, load_recipe("lab")).check()


def test_stages_side_by_side_never_share_a_gpu(monkeypatch):
    monkeypatch.setattr(machine, "gpu_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    recipe, pool = load_recipe("lab", ["ranks=2"]), GpuPool(jobs=2)
    label, prm, orm = (stage_of(recipe, name) for name in ("label", "prm", "orm"))
    assert [pool.take(stage)["CUDA_VISIBLE_DEVICES"] for stage in (label, orm)] == ["4", "6,7"]
    pool.give_back("label")
    assert not pool.has_room(prm)
    pool.give_back("orm")
    assert pool.has_room(prm)


def test_ppo_may_reach_the_hub_for_a_reward_model_that_the_launcher_must_load(lab_model, tmp_path, monkeypatch):
    stage = stage_of(load_recipe("mistral-7b-released-prm", [f"model={lab_model}", "sft=null"]), "ppo")
    assert stage.reads_only_local_files(Job(tmp_path, tmp_path))
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    assert not stage.reads_only_local_files(Job(tmp_path, tmp_path))


def test_a_reward_model_on_the_cpu_gets_every_core(monkeypatch):
    monkeypatch.setattr(reward_models.os, "sched_getaffinity", lambda _: range(96))
    assert [reward_models.cpu_server_variables(given)["OMP_NUM_THREADS"] for given in (None, "4")] == ["96", "4"]


@pytest.mark.parametrize(
    ("programs", "missing"),
    [
        ({"nvidia-smi": "580.65.06", "nvcc": "Copyright 2005-2025, release 13.0, V13.0.88"}, {}),
        ({"nvidia-smi": "570.86.10", "nvcc": "release 13.1"}, {"the GPUs": "needs the driver 580 or later"}),
        (
            {"nvidia-smi": "580.65.06", "nvcc": "release 12.8"},
            {"nvcc": "nvcc is 12.8, but torch was built for CUDA 13"},
        ),
        ({"nvidia-smi": "580.65.06", "ninja": "broken"}, {"nvcc": "there is no nvcc", "ninja": "pip install ninja"}),
    ],
)
def test_the_doctor_checks_the_driver_and_the_compilers(programs, missing, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, output in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(machine, "torch_cuda", lambda: "13.0")
    report = json.loads(mshep("doctor --json").stdout)
    assert report["installed"]["driver"] == programs["nvidia-smi"] and report["missing"].keys() == missing.keys()
    assert all(text in report["missing"][name] for name, text in missing.items())
