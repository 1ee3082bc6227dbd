"""What can be checked of the GPU path with no GPU: the launcher is told that it has one."""

import os
import subprocess
import sys

CODE = """
import sys
from mshep_rl.errors import ConfigError
from mshep_rl.ppo import cluster
from mshep_rl.ppo.checks import launch as checks
from mshep_rl.ppo.flags import read_flags

args, options = checks.prepare(read_flags(sys.argv[1:]), gpu=True)
print(args.ds.param_dtype, args.ds.attn_implementation, args.vllm.sync_backend, args.actor.num_gpus_per_node)
print(sorted(options), [name for name in sys.modules if name.startswith(("mshep_rl.ppo.openrlhf.cpu", "vllm"))])
try:
    with cluster.connected(**options):
        print("connected")
except ConfigError as error:
    print(error)
"""
FLAGS = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 2"


def test_with_a_gpu_the_adapter_stays_out_and_too_few_gpus_are_refused(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    flags = f"{FLAGS} --mshep.env lab --mshep.shaping outcome".split()
    assert subprocess.check_output([sys.executable, "-c", CODE, *flags], text=True, timeout=300).splitlines()[-3:] == [
        "bf16 flash_attention_2 nccl 8",
        "['needed', 'variables'] []",
        "these flags need 8 (actor) + 8 (ref) + 8 (critic) + 2 (vllm) = 26 GPUs, and this machine has 0 free",
    ]


def test_with_no_hub_a_dry_run_warns_and_prints_the_commands_but_a_run_stops(tmp_path):
    command = [sys.executable, "-m", "mshep_rl", "run", "mistral-7b-gsm8k", "--until=sft", "--out", tmp_path / "run"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    dry, real = (
        subprocess.run(command + more, env=offline, capture_output=True, text=True) for more in (["--dry-run"], [])
    )
    assert (dry.returncode, dry.stderr.count("Not checked"), real.returncode) == (0, 2, 1)
    assert "# sft: to run\npython -m torch.distributed.run --nproc-per-node 8 " in dry.stdout
