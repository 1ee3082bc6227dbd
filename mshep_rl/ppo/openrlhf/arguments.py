"""OpenRLHF's command-line arguments: its parser, its own checks, and the two forms that the values take.

All of that lives in `openrlhf.cli.train_ppo_ray` under `if __name__ == "__main__"`, a block that builds the parser,
parses, checks the result and calls `train`. Running its pieces apart lets us refuse bad flags before Ray starts, and
list the flags without importing torch.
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
from mshep_rl.runtime import credentials
from mshep_rl.runtime.machine import install_line

TESTED_VERSION = "0.11.2"

Flags = dict[str, Any]
"""OpenRLHF's flags by their dotted names, as in `flags["rollout.batch_size"]`."""
Arguments = SimpleNamespace
"""The same values as OpenRLHF's `train` takes them, as in `args.rollout.batch_size`."""


def openrlhf_parser() -> argparse.ArgumentParser:
    """Returns OpenRLHF's own parser."""
    building, _ = _main_block(_script())
    parser: argparse.ArgumentParser = _run(building, argparse=argparse, datetime=datetime, os=os)["parser"]
    return parser


def finish_arguments(flags: Flags) -> Arguments:
    """Runs OpenRLHF's own checks and defaults, and returns the arguments that its `train` takes."""
    _, checking = _main_block(_script())
    try:
        args: Arguments = _run(checking, args=argparse.Namespace(**flags))["args"]
    except AssertionError as error:
        raise ConfigError(f"OpenRLHF refuses these flags: {error}") from None
    return args


def dotted_flags(args: Arguments | argparse.Namespace, prefix: str = "") -> Flags:
    """Returns the nested arguments under the names of their flags."""
    flags: Flags = {}
    for name, value in vars(args).items():
        if isinstance(value, SimpleNamespace | argparse.Namespace):
            flags |= dotted_flags(value, f"{prefix}{name}.")
        else:
            flags[prefix + name] = value
    return flags


def hide_secrets(args: Arguments, prefix: str = "") -> None:
    """Makes each secret among the arguments unprintable, since OpenRLHF's `train` prints them and sends them to W&B.

    The secret works as before, also in Ray's workers.
    """
    for name, value in vars(args).items():
        key = prefix + name
        if isinstance(value, SimpleNamespace):
            hide_secrets(value, f"{key}.")
        elif isinstance(value, list):
            setattr(args, name, [_unprintable(key, item) for item in value])
        else:
            setattr(args, name, _unprintable(key, value))


def _unprintable(key: str, value: object) -> object:
    if not isinstance(value, str) or credentials.hidden(value, key) == value:
        return value
    credentials.remember({key: value})
    return credentials.Unprintable(value)


def how_to_install() -> str:
    """Returns the shell line that installs OpenRLHF with no compiler. Its metadata would have pip build flash-attn."""
    return f"{install_line('ppo-cpu')} && pip install --no-deps openrlhf=={TESTED_VERSION}"


def _script() -> Path:
    """Returns the path of OpenRLHF's script, and refuses any version but the tested one."""
    spec = util.find_spec("openrlhf")
    if spec is None or spec.origin is None:
        raise ConfigError(f"PPO needs OpenRLHF. Run `{how_to_install()}`")
    version = metadata.version("openrlhf")
    if version != TESTED_VERSION:
        raise ConfigError(f"OpenRLHF {version} is installed, but step rewards are tested only on {TESTED_VERSION}")
    return Path(spec.origin).parent / "cli" / "train_ppo_ray.py"


@cache
def _main_block(script: Path) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Returns the statements that build the parser, and those between the parsing and the call of `train`."""
    block = ast.parse(script.read_bytes()).body[-1]
    assert isinstance(block, ast.If)
    lines = [ast.unparse(statement) for statement in block.body]
    parse = lines.index("args = parser.parse_args()")
    train = lines.index("train(args)")
    return block.body[:parse], block.body[parse + 1 : train]


def _run(statements: list[ast.stmt], **names: object) -> dict[str, Any]:
    """Runs the statements with these global names, and returns the global names that they leave."""
    exec(compile(ast.Module(statements, type_ignores=[]), str(_script()), "exec"), names)
    return names
