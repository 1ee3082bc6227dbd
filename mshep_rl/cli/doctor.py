"""`mshep doctor` and `mshep list`."""

import json
import platform
import shutil

from mshep_rl import config
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import machine
from mshep_rl.runtime.machine import LIBRARIES, install_line, versions

_FOLDERS = ("recipes", "recipes/ablations", "recipes/shaping", "envs", "reward_models")


def list_shipped(as_json: AsJson = False) -> None:
    """List the recipes, ablations, shaping configs, tasks and reward models that are found by name.

    Example: mshep list
    """
    names = {folder: sorted(path.stem for path in config.shipped(folder).glob("*.yaml")) for folder in _FOLDERS}
    print(json.dumps(names) if as_json else "\n".join(f"{folder}/: {', '.join(own)}" for folder, own in names.items()))


def doctor(as_json: AsJson = False) -> None:
    """Say what is installed, what is missing, and the line that mends it.

    Example: mshep doctor
    """
    from mshep_rl.ppo.checks import launch as checks
    from mshep_rl.ppo.openrlhf import upstream

    gpus, mends = machine.gpu_count(), {}
    found: dict[str, str | None] = {
        "python": platform.python_version(),
        "GPUs": str(gpus),
        **dict.fromkeys(LIBRARIES),
        **versions(),
    }
    tools, cuda = machine.installed_tools(), machine.torch_cuda()
    found |= {"torch's CUDA": cuda, **tools}
    if problem := machine.driver_problem(tools["driver"], cuda):
        mends["the GPUs"] = problem
    if gpus or tools["driver"]:
        mends |= machine.compiler_problems(tools, cuda)
    try:
        upstream.stock_parser()
        checks.check_install(gpus > 0)
    except ConfigError as error:
        mends["PPO"] = str(error)
    if not shutil.which("bash"):
        mends["Ray"] = "It hangs without bash on the PATH: apt-get install bash"
    if not found["ray"]:
        mends["--workers"] = install_line("ray")
    if not found["deepspeed"]:
        mends["zero_stage"] = "pip install deepspeed==0.19.6"
    if gpus and not found["vllm"]:
        mends["fast generation"] = "pip install vllm==0.29.0"
    if as_json:
        print(json.dumps({"installed": found, "missing": mends}))
        return
    print_table(("", "installed"), [(name, version or "no") for name, version in found.items()])
    print("\n".join(f"For {what}: {mend}" for what, mend in mends.items()) or "Nothing is missing.")
