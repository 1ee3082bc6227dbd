"""Finds this machine's GPUs, and checks the driver and the compilers that PPO needs for them.

The libraries that results depend on: their installed versions, and how to install the optional ones.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata, util
from itertools import islice
from pathlib import Path

OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA."""


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if has_gpu() else 0


def path_with_our_programs() -> str:
    """pip puts ninja beside the interpreter, which is on the PATH only in an activated environment."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(dict.fromkeys([*folders, str(Path(sys.executable).parent)]))


def installed_tools() -> dict[str, str | None]:
    """Returns the versions of the driver, nvcc and ninja, or None for each that does not answer."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")  # torch looks for nvcc in this order.
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    return {
        "driver": _version("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
        "nvcc": _version(nvcc, "--version", after="release "),
        "ninja": _version("ninja", "--version"),
    }


def torch_cuda() -> str | None:
    import torch

    return torch.version.cuda


def driver_problem(driver: str | None, cuda: str | None) -> str | None:
    """Says why a torch that was built for `cuda` cannot use this machine's GPUs."""
    if driver is None:
        return None
    if cuda is None:
        return "this machine has an NVIDIA driver, but its torch was built for CPUs alone: run `make install-cuda`"
    if _major(driver) < (oldest := OLDEST_DRIVER.get(_major(cuda), 0)):
        return f"torch was built for CUDA {cuda}, which needs the driver {oldest} or later: update yours from {driver}"
    return None


def compiler_problems(tools: dict[str, str | None], cuda: str | None) -> dict[str, str]:
    """Says, for nvcc and ninja, what would stop DeepSpeed from compiling its Adam."""
    if cuda is None or _adam_is_built():  # ROCm has compilers of its own.
        return {}
    problems, nvcc = {}, tools["nvcc"]
    mend = f"install the CUDA {_major(cuda)} toolkit, and name its folder in CUDA_HOME"
    if nvcc is None:
        problems["nvcc"] = f"DeepSpeed compiles its Adam when PPO starts, and there is no nvcc: {mend}"
    elif _major(nvcc) != _major(cuda) and os.environ.get("DS_SKIP_CUDA_CHECK") != "1":
        problems["nvcc"] = f"nvcc is {nvcc}, but torch was built for CUDA {cuda}: {mend}"
    if tools["ninja"] is None:
        problems["ninja"] = "DeepSpeed compiles its Adam when PPO starts, and there is no ninja: pip install ninja"
    return problems


def _adam_is_built() -> bool:
    spec = util.find_spec("deepspeed")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("ops/adam/*_adam*.so")))


def _version(*command: str, after: str = "") -> str | None:
    try:
        environment = os.environ | {"PATH": path_with_our_programs()}
        output = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True, env=environment).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(after + r"(\d+(?:\.\d+)+)", output)
    return found[1] if found else None


def _major(version: str) -> int:
    return int(version.partition(".")[0])


if __name__ == "__main__":  # `make install-cuda` runs this before its long builds, when only torch is installed.
    found, version = installed_tools(), torch_cuda()
    mends = [driver_problem(found["driver"], version), *compiler_problems(found, version).values()]
    sys.exit("\n".join(filter(None, mends)) or None)


LIBRARIES = ("mshep-rl", "torch", "transformers", "math-verify", "ray", "deepspeed", "openrlhf", "vllm", "flash-attn")


def versions() -> dict[str, str]:
    """Of those that are installed."""
    return {name: found.version for name in LIBRARIES for found in islice(metadata.distributions(name=name), 1)}


def install_line(extra: str) -> str:
    """It names the extra's packages, so it works wherever mshep-rl came from, and can fetch nothing of that name."""
    required = (line.partition(";") for line in metadata.requires("mshep-rl") or ())
    return shlex.join(["pip", "install", *(name.strip() for name, _, marker in required if f'"{extra}"' in marker)])
