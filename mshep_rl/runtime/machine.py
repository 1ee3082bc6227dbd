"""What this machine has: its GPUs, the driver and compilers that PPO needs for them, and the libraries' versions.

`make install-cuda` runs this module, which then stops it if flash-attn could not be built.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

LIBRARIES = ("mshep-rl", "torch", "transformers", "math-verify", "ray", "deepspeed", "openrlhf", "vllm", "flash-attn")
"""The libraries that results depend on."""
OLDEST_DRIVER = {12: 525, 13: 580}
"""The oldest NVIDIA driver that each major version of CUDA runs on."""
NO_TRITON_OPERATORS = {"TORCH_DISABLE_NATIVE_JIT": "1"}
"""On a GPU, torch would compile a few operators with Triton, which needs a C compiler. Rotary embeddings use one."""


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if has_gpu() else 0


def torch_cuda() -> str | None:
    """Returns the version of CUDA that torch was built for, or None if it was built without CUDA."""
    import torch

    return torch.version.cuda


def versions() -> dict[str, str]:
    """Returns the versions of the installed libraries."""
    found = {}
    for name in LIBRARIES:
        distribution = next(iter(metadata.distributions(name=name)), None)
        if distribution:
            found[name] = distribution.version
    return found


def install_line(extra: str) -> str:
    """Returns the pip command that installs one of our extras.

    It names the extra's packages, so it works wherever mshep-rl came from, and cannot fetch a package of that name.
    """
    requirements = [line.partition(";") for line in metadata.requires("mshep-rl") or ()]
    packages = [package.strip() for package, _, marker in requirements if f'"{extra}"' in marker]
    return shlex.join(["pip", "install", *packages])


def path_with_our_programs() -> str:
    """Returns the PATH with the interpreter's folder added. pip puts ninja there, and nobody may have activated it."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(dict.fromkeys([*folders, str(Path(sys.executable).parent)]))


def avoid_compiling() -> None:
    """Keeps torch and vLLM from compiling what they can do without. It must run before torch is imported."""
    for name, value in NO_TRITON_OPERATORS.items():
        os.environ.setdefault(name, value)
    if not shutil.which(_nvcc()):
        os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")


def _nvcc() -> str:
    """Returns the path at which torch looks for nvcc."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"


def installed_tools() -> dict[str, str | None]:
    """Returns the versions of the driver, nvcc and ninja, or None for each that does not answer."""
    return {
        "driver": _version("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
        "nvcc": _version(_nvcc(), "--version", after="release "),
        "ninja": _version("ninja", "--version"),
    }


def driver_problem(driver: str | None, cuda: str | None) -> str | None:
    """Returns the reason why a torch that was built for `cuda` cannot use this machine's GPUs, if there is one."""
    if driver is None:
        return None
    if cuda is None:
        return "this machine has an NVIDIA driver, but its torch was built for CPUs alone: install the one from PyPI"
    oldest = OLDEST_DRIVER.get(_major(cuda), 0)
    if _major(driver) < oldest:
        return f"torch was built for CUDA {cuda}, which needs the driver {oldest} or later: update yours from {driver}"
    return None


def compiler_problems(tools: dict[str, str | None], cuda: str | None) -> dict[str, str]:
    """Returns what would stop DeepSpeed from compiling its Adam, under the keys `nvcc` and `ninja`."""
    if cuda is None or _adam_is_built():  # ROCm has compilers of its own.
        return {}
    problems = {}
    nvcc = tools["nvcc"]
    fix = f"install the CUDA {_major(cuda)} toolkit, and name its folder in CUDA_HOME"
    if nvcc is None:
        problems["nvcc"] = f"there is no nvcc: {fix}"
    elif _major(nvcc) != _major(cuda) and os.environ.get("DS_SKIP_CUDA_CHECK") != "1":
        problems["nvcc"] = f"nvcc is {nvcc}, but torch was built for CUDA {cuda}: {fix}"
    if tools["ninja"] is None:
        problems["ninja"] = "there is no ninja: pip install ninja"
    return problems


def _adam_is_built() -> bool:
    spec = util.find_spec("deepspeed")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("ops/adam/*_adam*.so")))


def _version(*command: str, after: str = "") -> str | None:
    """Runs a command, and returns the first version number in its output that follows the text `after`."""
    environment = os.environ | {"PATH": path_with_our_programs()}
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True, env=environment).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(after + r"(\d+(?:\.\d+)+)", output)
    return found[1] if found else None


def _major(version: str) -> int:
    return int(version.partition(".")[0])


if __name__ == "__main__":
    tools, cuda = installed_tools(), torch_cuda()
    found = [driver_problem(tools["driver"], cuda), *compiler_problems(tools, cuda).values()]
    if any(found):
        sys.exit("\n".join(problem for problem in found if problem))
