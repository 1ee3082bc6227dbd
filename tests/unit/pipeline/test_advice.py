"""What a dry run advises for a stage that is too large for the GPU."""

import json
import re

import pytest
from transformers import MistralConfig

from tests import full_size
from tests.helpers import mshep
from tests.unit.pipeline.fakes import QWEN_05B

CONFIGS = {"one-gpu-gsm8k": QWEN_05B, "mistral-7b-gsm8k": MistralConfig()}


@pytest.fixture
def dry_run(smollm2_tokenizer, tmp_path, monkeypatch):
    """Returns what a dry run prints for a recipe whose model has its real dimensions."""
    full_size.write_inputs(smollm2_tokenizer, tmp_path)

    def printed(name, gib, words=""):
        monkeypatch.setattr("mshep_rl.pipeline.stage.load_config", lambda _: CONFIGS[name])
        inputs = " ".join(full_size.only_inputs(name, tmp_path))
        result = mshep(f"run {name} {inputs} {words} --dry-run --gpu-memory {gib} --out {tmp_path}/run")
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return printed


def test_the_recipe_for_one_gpu_fits_24_gib_with_room_to_spare(dry_run):
    estimates = json.loads(dry_run("one-gpu-gsm8k", 24, "--json"))["estimates"]
    assert 12 < max(own["gpu_memory_gib"] for own in estimates.values()) < 20


@pytest.mark.parametrize(
    ("name", "gib", "words", "stages"),
    [
        ("one-gpu-gsm8k", 18, "sft.micro_batch_size=32 ppo.gpu_flags.ds.enable_sleep=false", ["sft", "ppo"]),
        ("mistral-7b-gsm8k", 48, "prm.zero_stage=0 ppo.gpu_flags.vllm.gpu_memory_utilization=0.2", ["prm", "ppo"]),
    ],
)
def test_following_the_advice_makes_every_stage_fit(name, gib, words, stages, dry_run):
    advice = dict(re.findall(r"# (\w+) does not fit .* add: (.*)", dry_run(name, gib, words)))
    assert list(advice) == stages
    assert f"Every stage fits {gib} GiB" in dry_run(name, gib, " ".join([words, *advice.values()]))


def test_it_says_so_when_no_setting_would_help(dry_run):
    printed = dry_run("mistral-7b-gsm8k", 12, "--until sample")
    assert "# sample does not fit 12 GiB, and lowering its settings would still leave 14." in printed
    assert "These estimates are for 8 GPUs" in printed and "Every stage fits" not in printed
