"""Reaches the parts of `openrlhf.cli.train_ppo_ray` that live under `if __name__ == "__main__"`.

That block builds the parser, parses, checks the result and calls `train`. Running its pieces apart lets us refuse bad
flags before Ray starts, and list the flags without importing torch.
"""

import argparse
import ast
import os
from datetime import datetime
from functools import cache
from importlib import metadata, util
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.runtime.libraries import install_line

TESTED_VERSION = "0.11.2"


def how_to_install(gpu: bool) -> str:
    """flash-attn builds against the torch that vLLM brings, and cannot be built without CUDA."""
    if not gpu:
        return f"{install_line('ppo-cpu')} && pip install --no-deps openrlhf=={TESTED_VERSION}"
    return (
        "pip install vllm==0.29.0 setuptools wheel packaging ninja psutil && "
        f"MAX_JOBS=8 pip install --no-build-isolation flash-attn==2.8.3 && {install_line('ppo')}"
    )


def stock_parser() -> argparse.ArgumentParser:
    build, _ = _main_block()
    names: dict[str, Any] = {"argparse": argparse, "datetime": datetime, "os": os}
    _run(build, names)
    parser: argparse.ArgumentParser = names["parser"]
    return parser


def finish_arguments(parsed: argparse.Namespace) -> Any:
    """Runs OpenRLHF's own checks and defaults, and returns the nested arguments that its `train` takes."""
    _, check = _main_block()
    names: dict[str, Any] = {"args": parsed}
    try:
        _run(check, names)
    except AssertionError as error:
        raise ConfigError(f"OpenRLHF refuses these flags: {error}") from None
    return names["args"]


def dotted_flags(args: Any, prefix: str = "") -> dict[str, Any]:
    """Returns OpenRLHF's nested arguments under the names of their flags."""
    flags: dict[str, Any] = {}
    for name, value in vars(args).items():
        if isinstance(value, SimpleNamespace | argparse.Namespace):
            flags |= dotted_flags(value, f"{prefix}{name}.")
        else:
            flags[prefix + name] = value
    return flags


def _script() -> Path:
    spec = util.find_spec("openrlhf")
    if spec is None or spec.origin is None:
        raise ConfigError(
            f"PPO needs OpenRLHF. Run `{how_to_install(gpu=True)}` on a CUDA machine, "
            f"or `{how_to_install(gpu=False)}` with no GPU"
        )
    if (version := metadata.version("openrlhf")) != TESTED_VERSION:
        raise ConfigError(f"OpenRLHF {version} is installed, but step rewards are tested only on {TESTED_VERSION}")
    return Path(spec.origin).parent / "cli" / "train_ppo_ray.py"


def _main_block() -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements before `args = parser.parse_args()`, and those between it and `train(args)`."""
    return _split(_script())


@cache
def _split(script: Path) -> tuple[list[ast.stmt], list[ast.stmt]]:
    block = ast.parse(script.read_bytes()).body[-1]
    assert isinstance(block, ast.If)
    lines = [ast.unparse(statement) for statement in block.body]
    parse, train = lines.index("args = parser.parse_args()"), lines.index("train(args)")
    return block.body[:parse], block.body[parse + 1 : train]


def _run(statements: list[ast.stmt], names: dict[str, Any]) -> None:
    exec(compile(ast.Module(statements, type_ignores=[]), str(_script()), "exec"), names)
