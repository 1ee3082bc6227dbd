"""What the launcher refuses before any work, and what its dry run says."""

import json

import httpx
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError

from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.ppo.launcher import launch


@pytest.fixture
def places(lab_model, wide_policy, untrained_reward_models, tmp_path):
    write_jsonl(tmp_path / "prompts.jsonl", [{"input": f"Start {k}", "answer": "7"} for k in range(28)])
    (tmp_path / "few.json").write_text(json.dumps([{"input": "Start 1", "answer": "7"}] * 4, indent=1))
    (tmp_path / "file").touch()
    return {"here": tmp_path, "policy": lab_model, "wide": wide_policy, "prm": untrained_reward_models["prm"]}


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
    "--actor.model_name_or_path {wide} --vllm.num_engines 8 --data.max_len 10001": "vLLM refuses --data.max_len",
}


@pytest.mark.parametrize("flags", FAULTS)
def test_each_fault_is_refused_with_its_cause(flags, places):
    with pytest.raises(MshepError, match=FAULTS[flags]):
        dry_run(places, flags)


def test_the_launcher_reports_all_its_refusals_at_once(places):
    chosen = [list(FAULTS)[k] for k in (0, 2, 5, 7, 9, 11, 16, 17, 18)]
    with pytest.raises(ConfigError, match="9 things must be fixed") as refused:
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
    with pytest.raises(ConfigError, match=r"vLLM refuses --data\.max_len 10001"):
        dry_run(places, f"{flags} --actor.model_name_or_path {{wide}} --data.max_len 10001")


def fail_downloads_with(error, monkeypatch):
    def download(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", download)


@pytest.mark.parametrize("flag", ["--actor.model_name_or_path", "--mshep.prm"])
def test_a_dry_run_only_warns_of_a_hub_that_is_away(flag, places, monkeypatch, caplog):
    fail_downloads_with(LocalEntryNotFoundError("no network"), monkeypatch)
    dry_run(places, f"{flag} nobody/nothing")
    assert "Not checked, and a real run would stop here: nobody/nothing" in caplog.text


@pytest.mark.parametrize("flag", ["--actor.model_name_or_path", "--mshep.prm"])
def test_a_dry_run_refuses_a_name_that_the_hub_lacks(flag, places, monkeypatch):
    response = httpx.Response(404, request=httpx.Request("GET", "/"))
    fail_downloads_with(RepositoryNotFoundError("404", response=response), monkeypatch)
    with pytest.raises(ConfigError, match="nobody/nothing: no such"):
        dry_run(places, f"{flag} nobody/nothing")
