"""Holds the code to docs/architecture.md, and its docstrings' examples to the code."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    "errors",
    "runtime",
    "config records",
    "models steps",
    "grading",
    "tasks lab",
    "data shaping",
    "agents",
    "generation",
    "scoring",
    "evaluation",
    "labeling edits",
    "training gym auditing exporting",
    "ppo",
    "pipeline",
    "experiments",
    "api",
    "cli",
    "train_ppo_ray __main__ __init__",
]
LAYER = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imports():
    """(the importing part of the package, the dotted name that it imports)"""
    for path in (ROOT / "mshep_rl").rglob("*.py"):
        part = path.relative_to(ROOT / "mshep_rl").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, prefix + alias.name) for alias in node.names)


def test_imports_run_one_way():
    ours = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("mshep_rl.")}
    upwards = [(part, other) for part, other in ours if part != other and LAYER[other] >= LAYER[part]]
    assert upwards == [("errors", "runtime")]  # An error hides the secrets in its message.


def test_only_ppo_imports_openrlhf():
    assert {part for part, name in imports() if name.startswith("openrlhf")} == {"ppo"}


@pytest.mark.parametrize("package", ["ray", "vllm", "flash-attn", "openrlhf"])
def test_every_install_line_pins_one_version(package):
    patterns = "Makefile", "pyproject.toml", "docs/*.md", "mshep_rl/**/*.py"
    text = "".join(path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern))
    assert len(set(re.findall(rf"\b{package}(?:-cpu|\[\w+\])?==(\d[\d.]*\d)", text))) == 1


WITH_EXAMPLES = [path for path in sorted((ROOT / "mshep_rl").rglob("*.py")) if b">>> " in path.read_bytes()]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_docstrings_examples_run(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted > failed == 0


def test_every_path_that_the_architecture_page_names_exists():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = set(re.findall(r"`([\w/]+(?:/|\.py))`", page)) - {"__init__.py"}
    assert len(paths) > 30
    assert [path for path in sorted(paths) if not ((ROOT / path).exists() or (ROOT / "mshep_rl" / path).exists())] == []
