"""The command `mshep doctor`, which says what this machine lacks."""

import json
import platform
import shutil

from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import machine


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
    speed_ups = _speed_ups(cuda, tools, versions) if gpus or tools["driver"] else {}
    if as_json:
        print(json.dumps({"installed": installed, "missing": fixes, "optional": speed_ups}))
        return
    print_table(("", "installed"), [(name, version or "no") for name, version in installed.items()])
    for purpose, fix in fixes.items():
        print(f"For {purpose}: {fix}")
    if not fixes:
        print("Nothing is missing.")
    for purpose, fix in speed_ups.items():
        print(f"Optional, for {purpose}: {fix}")


def _fixes(gpus: int, cuda: str | None, tools: dict[str, str | None], versions: dict[str, str]) -> dict[str, str]:
    """Returns what to do or to install, by what it is needed for."""
    from mshep_rl.ppo.checks.machine import check_install
    from mshep_rl.ppo.openrlhf.arguments import openrlhf_parser

    fixes = {}
    driver_problem = machine.driver_problem(tools["driver"], cuda)
    if driver_problem:
        fixes["the GPUs"] = driver_problem
    try:
        openrlhf_parser()
        check_install()
    except ConfigError as error:
        fixes["PPO"] = str(error)
    if not shutil.which("bash"):
        fixes["Ray"] = "It hangs without bash on the PATH: apt-get install bash"
    if "ray" not in versions:
        fixes["--workers"] = machine.install_line("ray")
    if "deepspeed" not in versions:
        fixes["zero_stage"] = "pip install deepspeed==0.19.6"
    return fixes


def _speed_ups(cuda: str | None, tools: dict[str, str | None], versions: dict[str, str]) -> dict[str, str]:
    """Returns how to get each part that a GPU can do without, by what it speeds up."""
    speed_ups = {}
    if "vllm" not in versions:
        speed_ups["generation"] = "pip install vllm==0.29.0"
    if "flash-attn" not in versions:
        speed_ups["packed samples"] = "pip install --no-build-isolation flash-attn==2.8.3, which needs nvcc"
    problems = machine.compiler_problems(tools, cuda)
    if problems:
        speed_ups["DeepSpeed's own Adam"] = "; ".join(problems.values())
    return speed_ups
