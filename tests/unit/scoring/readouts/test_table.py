"""A readout is one file and one row of the table."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.readouts import READOUTS
from mshep_rl.training import PrmTraining
from tests.helpers import ROOT

PACKAGE = ROOT / "mshep_rl"
TABLE = PACKAGE / "scoring/readouts/__init__.py"

TOY = """
from mshep_rl.config import Config
from mshep_rl.scoring.forward import label_logits
from mshep_rl.scoring.readouts.interface import Readout


class ToySettings(Config):
    scale: float = 1.0


class ToyReadout(Readout):
    name = "toy"
    description = "A score is the good label's logit through a sigmoid, times `scale`."
    settings_class = ToySettings

    def scores(self, model, batch):
        return self.encoding.scale * label_logits(model, batch)[:, 0].sigmoid()

    def loss(self, model, batch, targets, usual_steps):
        errors = label_logits(model, batch)[:, 0].sigmoid() - targets[:, 0]
        return errors.square().sum() / usual_steps

    def warnings(self):
        return ["The toy's scores cannot reach 1."] if self.encoding.scale < 1 else []
"""

USE_THE_TOY = """
import json
import sys
from pathlib import Path

import mshep_rl
from mshep_rl.training import PrmTraining

base, other_prm = sys.argv[1:]
rows = [{"problem": "Start 1 ?", "steps": ["#1 3", "#2 5"], "labels": [True, False]}]
encoding = {"tag": "\\n", "separator": "", "readout": "toy", "scale": 0.5, "beta": 0.1}
folder = mshep_rl.train_rm(base, rows, out="toy-prm", encoding=encoding, lr=3e-3, steps=40, batch_size=1)
found = {
    "scores": mshep_rl.score(folder, rows)[0].step_scores,
    "identity": PrmTraining().identity,
    "content": mshep_rl.load_scorer(other_prm).content(),
}
Path("found.json").write_text(json.dumps(found))
"""


def nodes_by_file():
    return {path: list(ast.walk(ast.parse(path.read_bytes()))) for path in PACKAGE.rglob("*.py")}


def imported_names(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_table_imports_a_readouts_file():
    modules = {readout.__module__ for readout in READOUTS}
    assert [path for path, nodes in nodes_by_file().items() if modules.intersection(imported_names(nodes))] == [TABLE]


def test_nothing_outside_the_readouts_compares_their_names():
    names = {readout.__module__.rpartition(".")[2] for readout in READOUTS} - {"labels"}  # That is also a field's name.
    found = []
    for path, nodes in nodes_by_file().items():
        comparisons = [node for node in nodes if isinstance(node, ast.Compare) and path.parent != TABLE.parent]
        for comparison in comparisons:
            for part in ast.walk(comparison):
                is_a_name = isinstance(part, ast.Constant) and part.value in names
                is_the_key = isinstance(part, ast.Attribute) and part.attr == "readout"
                if is_a_name or is_the_key:
                    found.append(f"{path}:{part.lineno}")
    assert found == []


@pytest.fixture(scope="module")
def with_a_toy(lab_model, untrained_reward_models, tmp_path_factory):
    """What a copy of the package gives once it has one more file and one more row."""
    folder = tmp_path_factory.mktemp("toy-readout")
    readouts = shutil.copytree(PACKAGE, folder / "mshep_rl") / "scoring/readouts"
    (readouts / "toy.py").write_text(TOY)
    table = TABLE.read_text().replace("= [\n", "= [\n    ToyReadout,\n")
    (readouts / "__init__.py").write_text(f"from mshep_rl.scoring.readouts.toy import ToyReadout\n{table}")
    command = [sys.executable, "-c", USE_THE_TOY, lab_model, untrained_reward_models["prm"]]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "found.json").read_text()) | {"stderr": done.stderr}


def test_a_new_readout_trains_and_scores_with_its_own_setting(with_a_toy):
    assert with_a_toy["scores"] == pytest.approx([0.5, 0], abs=0.1)


def test_a_new_readouts_warning_is_shown_once(with_a_toy):
    assert with_a_toy["stderr"].count("The toy's scores cannot reach 1.") == 1


def test_another_readouts_setting_is_warned_of(with_a_toy):
    assert "encoding.beta has no effect" in with_a_toy["stderr"]


def test_a_new_readouts_setting_does_not_make_saved_work_start_over(with_a_toy):
    assert with_a_toy["identity"] == json.loads(json.dumps(PrmTraining().identity))


def test_a_new_readout_does_not_change_another_scorers_digest(with_a_toy, untrained_reward_models):
    assert with_a_toy["content"] == load_scorer(untrained_reward_models["prm"]).content()
