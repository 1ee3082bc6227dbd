"""A method is one file and one row of the table."""

import ast

from mshep_rl.labeling.methods import METHODS
from tests.helpers import ROOT

FOLDER = ROOT / "mshep_rl" / "labeling" / "methods"
PACKAGE = "mshep_rl.labeling.methods"


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_file_has_one_row():
    files = [f"{PACKAGE}.{path.stem}" for path in FOLDER.glob("[a-z]*.py")]
    assert sorted(method.__module__ for method in METHODS.values()) == sorted(files)


def test_only_the_table_imports_a_methods_file():
    others = [path for path in (ROOT / "mshep_rl").rglob("*.py") if path != FOLDER / "__init__.py"]
    imported = {name for path in others for name in imported_names(path) if name.startswith(PACKAGE)}
    assert imported <= {f"{PACKAGE}.METHODS", f"{PACKAGE}.judge.Judge"}  # `mshep_rl.Judge` is public.
