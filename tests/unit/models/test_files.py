"""Model folders that are damaged as real ones come to be."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from mshep_rl.data import write_jsonl
from mshep_rl.models import check_weights, load_model
from tests.helpers import mshep

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9942981696\n"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1000])


def set_config(folder, **values):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | values))


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    check_weights(folder)
    return folder / "pytorch_model.bin"


def as_shards(folder):
    model, _ = load_model(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="200KB")
    check_weights(folder)
    return sorted(folder.glob("model-*.safetensors"))[-1]


DAMAGES = [
    (lambda folder: cut_short(folder / "model.safetensors"), "model.safetensors is truncated"),
    (lambda folder: cut_short(as_pickle(folder)), "pytorch_model.bin is truncated"),
    (lambda folder: as_shards(folder).unlink(), "is missing, though the model's index lists it"),
    (lambda folder: (folder / "model.safetensors").write_text(POINTER), "model.safetensors is a Git LFS pointer"),
    (lambda folder: (folder / "tokenizer.json").write_text(POINTER), "tokenizer.json is a Git LFS pointer"),
    (lambda folder: set_config(folder, vocab_size=7), "config.json disagrees with the weights: it makes"),
    (lambda folder: set_config(folder, num_hidden_layers=1), "disagrees with the weights: it has 1 model.layers"),
    (lambda folder: set_config(folder, num_hidden_layers=9), "disagrees with the weights: it has 9 model.layers"),
]


@pytest.mark.parametrize(("damage", "cause"), DAMAGES)
def test_a_damaged_model_gets_one_line_before_any_work(damage, cause, untrained_reward_models, tmp_path):
    folder = shutil.copytree(untrained_reward_models["prm"], tmp_path / "model")
    damage(folder)
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Start 1", "answer": 1, "steps": ["1"], "labels": [True]}])
    commands = [f"{name} {folder} {tmp_path}/in.jsonl" for name in ("score", "train-rm", "sample --task lab")]
    sources = " ".join(f"task.{split}={tmp_path}/in.jsonl" for split in ("train", "validation", "test"))
    for command in (*commands, f"run lab {sources} method=sft given.prm={folder}"):
        result = mshep(f"{command} --out {tmp_path}/out.jsonl")
        assert result.exit_code == 1 and sum(cause in line for line in result.stderr.splitlines()) == 1, command
