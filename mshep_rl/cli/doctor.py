"""`mshep doctor`, which says what this machine lacks, and `mshep list`, which says what is shipped."""

import json
import platform
import shutil

from mshep_rl import config
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import machine

_FOLDERS = ("recipes", "recipes/ablations", "recipes/shaping", "envs", "reward_models")


def doctor(as_json: AsJson = False) -> None:
    """Say what is installed, what is missing, and the line that fixes it.

    Example: mshep doctor
    """
    gpus = machine.gpu_count()
    cuda = machine.torch_cuda()
    tools = machine.installed_tools()
    versions = machine.versions()
    installed = {
        "python": platform.python_version(),
        "GPUs": str(gpus),
        **{name: versions.get(name) for name in machine.LIBRARIES},
        "torch's CUDA": cuda,
        **tools,
    }
    fixes = _fixes(gpus, cuda, tools, versions)
    if as_json:
        print(json.dumps({"installed": installed, "missing": fixes}))
        return
    print_table(("", "installed"), [(name, version or "no") for name, version in installed.items()])
    for purpose, fix in fixes.items():
        print(f"For {purpose}: {fix}")
    if not fixes:
        print("Nothing is missing.")


def _fixes(gpus: int, cuda: str | None, tools: dict[str, str | None], versions: dict[str, str]) -> dict[str, str]:
    """Returns what to do or to install, by what it is needed for."""
    from mshep_rl.ppo.checks.machine import check_install
    from mshep_rl.ppo.openrlhf.arguments import openrlhf_parser

    fixes = {}
    driver_problem = machine.driver_problem(tools["driver"], cuda)
    if driver_problem:
        fixes["the GPUs"] = driver_problem
    if gpus or tools["driver"]:
        fixes |= machine.compiler_problems(tools, cuda)
    try:
        openrlhf_parser()
        check_install(gpu=gpus > 0)
    except ConfigError as error:
        fixes["PPO"] = str(error)
    if not shutil.which("bash"):
        fixes["Ray"] = "It hangs without bash on the PATH: apt-get install bash"
    if "ray" not in versions:
        fixes["--workers"] = machine.install_line("ray")
    if "deepspeed" not in versions:
        fixes["zero_stage"] = "pip install deepspeed==0.19.6"
    if gpus and "vllm" not in versions:
        fixes["fast generation"] = "pip install vllm==0.29.0"
    return fixes


def list_shipped(as_json: AsJson = False) -> None:
    """List the recipes, ablations, shaping configs, tasks and reward models that are found by name.

    Example: mshep list
    """
    names = {folder: sorted(path.stem for path in config.shipped(folder).glob("*.yaml")) for folder in _FOLDERS}
    if as_json:
        print(json.dumps(names))
        return
    for folder in _FOLDERS:
        print(f"{folder}/: {', '.join(names[folder])}")
