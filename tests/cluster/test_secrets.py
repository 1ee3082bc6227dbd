"""A whole PPO run with made-up secrets: a served PRM's password, a W&B key and a hub token."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mshep_rl.data import write_jsonl
from mshep_rl.scoring.server.local import served

# In place of W&B's service, it notes the key that it is given, and the config that would be uploaded.
WANDB = """
import dataclasses, pathlib, types
HERE = pathlib.Path(__file__).parent
api = types.SimpleNamespace(api_key=None)
def login(key): (HERE / "key").write_text(key)
def init(config, **_):
    plain = [dataclasses.asdict(own) if dataclasses.is_dataclass(own) else own for own in config.values()]
    (HERE / "config").write_text(str(plain))
def define_metric(*_, **__): ...
log = finish = define_metric
class Table:
    def __init__(self, columns, data=()): self.columns, self.data = columns, data
    def add_data(self, *_): ...
"""


def test_the_secrets_work_and_reach_no_file_and_no_message(toy, judges, tmp_path):
    (tmp_path / "wandb.py").write_text(WANDB)
    for split, numbers in (("train", range(20)), ("test", range(20, 22))):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"problem": f"Start {n}", "answer": 7} for n in numbers])
    task = {split: f"{tmp_path}/{split}.jsonl" for split in ("train", "test")} | {"prompt": "The {problem} ?\n"}
    short = {"max_new_tokens": 8}
    flags = {"rollout": short | {"batch_size": 8, "micro_batch_size": 8}, "train": {"batch_size": 8}}
    shaping = {"step": {"transforms": []}, "kl": {"placement": "none"}, "advantage": {"estimator": "reinforce"}}
    recipe = {"task": task, "model": f"{toy}/policy", "data": {"validation_problems": 2}, "sft": None, "orm": None}
    recipe |= {"verify": short | {"n": 2}, "ignore_audit": True}
    recipe |= {"ppo": {"iterations": 1, "shaping": shaping, "flags": flags, "validation_problems": 0}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    out = tmp_path / "run"
    command = [sys.executable, "-m", "mshep_rl", "run", tmp_path / "recipe.yaml", "--until", "ppo", "--out", out]
    command += ["ppo.flags.logger.wandb.key=MADEUP-WANDB", "engine.vllm.hf_token=MADEUP-HUB"]

    with (
        served(judges["prm"], tmp_path / "serve.log", token="MADEUP-PASSWORD") as url,
        tempfile.TemporaryDirectory() as ray_folder,  # The paths of Ray's sockets must be short.
    ):
        address = url.rpartition("//")[2].rpartition("@")[2]
        path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
        ran = subprocess.run(
            [*command, f"given.prm=http://mshep:MADEUP-PASSWORD@{address}"],
            env=os.environ | {"PYTHONPATH": path, "RAY_TMPDIR": ray_folder, "MSHEP_TOKEN": "MADEUP-UNUSED"},
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr
        files = [path for folder in (out, Path(ray_folder)) for path in folder.rglob("*") if path.is_file()]
        assert [path for path in (*files, tmp_path / "config") if b"MADEUP" in path.read_bytes()] == []
    assert "MADEUP" not in ran.stdout + ran.stderr
    assert (tmp_path / "key").read_text() == "MADEUP-WANDB"
    assert (out / "ppo/model.safetensors").stat().st_mode == (out / "ppo/config.json").stat().st_mode
    logs = "".join(log.read_text() for log in (out / "logs").iterdir())
    assert "\x1b" not in logs and "Loading weights" not in logs
