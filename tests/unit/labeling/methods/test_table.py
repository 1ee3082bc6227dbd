"""A method is one file and one row of the table."""

import ast

import pytest

from mshep_rl.labeling.interface import CommonSettings, Method
from mshep_rl.labeling.methods import METHODS
from mshep_rl.labeling.settings import with_methods
from mshep_rl.labeling.strategies import MonteCarloSettings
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


def test_a_setting_whose_name_another_method_has_is_refused():
    class VoteSettings(CommonSettings):
        n: int = 2

    class ByVote(Method):
        settings: VoteSettings

    with pytest.raises(TypeError, match="VoteSettings and MonteCarloSettings both declare the setting `n`"):
        with_methods(METHODS | {"vote": ByVote})(MonteCarloSettings)
