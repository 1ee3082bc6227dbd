"""Holds the code to docs/architecture.md, and the docs' Python examples to the code."""

import ast
import doctest
import re
import runpy
from pathlib import Path

import pytest

import mshep_rl.generation.cache
import mshep_rl.gym
import mshep_rl.scoring.loading

ROOT = Path(__file__).parents[2]
LAYERS = [
    "credentials",
    "errors yaml_text value_digest",
    "atomic permissions logs refusals disk cuda_tools model_files time_limit",
    "user_code",
    "records config models processes progress retries intervals libraries escapes thinking",
    "cluster packing display footprint",
    "steps grading shaping",
    "tasks lab",
    "data",
    "generation",
    "labeling verification",
    "scoring",
    "training gym auditing",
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
    assert [(part, other) for part, other in ours if part != other and LAYER[other] >= LAYER[part]] == []


def test_only_ppo_imports_openrlhf():
    assert {part for part, name in imports() if name.startswith("openrlhf")} == {"ppo"}


@pytest.mark.parametrize("package", ["ray", "vllm", "flash-attn", "openrlhf"])
def test_every_install_line_pins_one_version(package):
    patterns = "Makefile", "pyproject.toml", "docs/*.md", "mshep_rl/**/*.py"
    text = "".join(path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern))
    assert len(set(re.findall(rf"\b{package}(?:-cpu|\[\w+\])?==(\d[\d.]*\d)", text))) == 1


@pytest.mark.parametrize(
    "module",
    [
        mshep_rl.generation.cache,
        mshep_rl.grading,
        mshep_rl.gym.environment,
        mshep_rl.gym.wrappers,
        mshep_rl.scoring.loading,
        mshep_rl.steps.split,
    ],
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


@pytest.mark.parametrize("page", ["python.md", "rewards.md", "gymnasium.md", "grading.md", "steps.md"])
def test_the_docs_examples(page):
    failed, attempted = doctest.testfile(str(ROOT / "docs" / page), module_relative=False, encoding="utf-8")
    assert attempted > failed == 0


def test_the_page_of_keys_is_what_the_config_classes_say():
    page = runpy.run_path(str(ROOT / "docs/make_keys.py"))["page"]()
    assert page == (ROOT / "docs/keys.md").read_text(encoding="utf-8"), "run: python docs/make_keys.py"


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
