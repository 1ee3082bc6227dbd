"""What can be checked of the GPU path with no GPU: the launcher is told that it has one."""

import subprocess
import sys

CODE = """
import sys
from mshep_rl.errors import ConfigError
from mshep_rl.ppo import cluster
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.stack import FULL

args, request = prepare(read_flags(sys.argv[1:]), FULL)
print(args.ds.param_dtype, args.ds.attn_implementation, args.vllm.sync_backend, args.actor.num_gpus_per_node)
print(request.variables, request.setup_hook, request.logical_gpus)
print([name for name in sys.modules if name.startswith(("flash_attn", "vllm"))])
try:
    with cluster.connected(request):
        print("connected")
except ConfigError as error:
    print(error)
"""
FLAGS = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 2"


def test_with_a_gpu_all_installed_nothing_stands_in_and_too_few_gpus_are_refused(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    flags = f"{FLAGS} --mshep.env lab --mshep.shaping outcome".split()
    assert subprocess.check_output([sys.executable, "-c", CODE, *flags], text=True, timeout=300).splitlines()[-4:] == [
        "bf16 flash_attention_2 nccl 8",
        "{} None False",
        "[]",
        "these flags need 8 (actor) + 8 (ref) + 8 (critic) + 2 (vllm) = 26 GPUs, and this machine has 0 free",
    ]
