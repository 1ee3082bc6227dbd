"""A folder may come from anyone, so opening it runs none of the code that it names."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import mshep_rl
from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline import worker
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from tests.helpers import mshep, stage_of, unpack_saved

RUN = Path("arms/step/seed-0")
MODULE = "open('ran', 'w').close()\ndef f(*_, **__): return True\n"
PLACES = {
    "checker": lambda name: ("task.checker", name),
    "step rule": lambda name: ("task.step_rule", name),
    "labeller": lambda name: ("label.method", name),
    "scorer": lambda name: ("given.prm", name),
    "transform": lambda name: ("ppo.shaping.step.transforms", [{"type": name}]),
    "estimator": lambda name: ("ppo.shaping.advantage.estimator", name),
    "stage": lambda name: ("stages.mine.type", name),
}


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.fixture(autouse=True)
def sent(tmp_path, monkeypatch):
    """An ablation's folder, beside a module and a pickle that each leave the file `ran` when they are loaded."""
    unpack_saved(1, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("theirs.py").write_text(MODULE)
    Path("theirs.pkl").write_bytes(pickle.dumps(Touch()))
    yield
    sys.modules.pop("theirs", None)


def names():
    return "theirs:f", f"{Path.cwd()}/theirs.py:f", f"{Path.cwd()}/theirs.pkl:f"


def put(setting, *files):
    for file in files:
        config.save(config.override(config.read_yaml(file), setting), file)


@pytest.mark.parametrize("form", range(3))
def test_each_form_of_name_leaves_its_mark_when_it_is_found(form):
    user_code.find(names()[form])
    assert Path("ran").exists()


def name_code_everywhere(files):
    for number, place in enumerate(PLACES.values()):
        put(place(names()[number % 3]), *files)


def test_a_report_and_load_run_run_nothing():
    name_code_everywhere(list(Path("arms").rglob("config.yaml")))
    assert [mshep(f"report {folder}").exit_code for folder in (RUN, "arms")] == [0, 0]
    run = mshep_rl.load_run(RUN)
    assert (run.recipe.task.checker, run.model) == ("theirs:f", str(RUN.resolve() / "ppo"))
    assert run.scorers["prm"] == "theirs:f"
    assert not Path("ran").exists()


@pytest.mark.parametrize("place", ["labeller", "transform", "stage"])
def test_reuse_runs_nothing_and_still_takes_the_stages(place):
    put(PLACES[place]("theirs:f"), *Path("arms").rglob("recipe.yaml"), *Path("arms").rglob("config.yaml"))
    left = json.loads(mshep("ablate ablation.yaml --out new --reuse arms --dry-run --json").stdout)
    assert not {"data", "sft", "sample"} & set(left["step"].split())
    assert not Path("ran").exists()


def test_a_reward_models_card_runs_nothing():
    file = RUN / "prm/reward_model.json"
    card = json.loads(file.read_text())
    for name in names():
        file.write_text(json.dumps(card | {"step_rule": name}))
        scorer = mshep_rl.load_scorer(RUN / "prm")
        assert len(scorer.score([("p", ["a"])])[0]) == 1
        with pytest.raises(ConfigError, match="give its --task"):
            scorer.card.split("a")
    assert not Path("ran").exists()


def test_a_report_draws_a_checkers_curve_from_what_the_stage_saved():
    checker = ("task.checker", "tests.user_code:same_words")
    put(checker, RUN / "config.yaml")
    figure = "Accuracy against the number of candidates"
    assert mshep(f"report {RUN}").exit_code == 0 and figure not in (RUN / "report.html").read_text()
    stage = stage_of(load_recipe("recipe.yaml", [checker]), "verify")
    metrics = worker.run_stage(stage, Job(RUN.resolve(), RUN.resolve() / "verify"))
    whole = json.loads((RUN / "verify/against_n.json").read_text())["curve"][-1]
    assert whole.items() >= metrics["test"].items()
    assert mshep(f"report {RUN}").exit_code == 0 and figure in (RUN / "report.html").read_text()


SCRIPT = """
import functools, pathlib, re
import helper
from mshep_rl.config.user_code import name_for_other_processes
WORDS, PATTERN = {"a", "b", "c", "d"}, re.compile("x+")
def plain(problem, steps): return [step in WORDS or bool(PATTERN.match(step)) for step in steps]
class Mine:
    def __init__(self): self.words = {"e", "f", "g"}
    def score(self, items): return [plain(*item) for item in items]
for scorer in (plain, Mine, Mine(), functools.partial(helper.scaled, by=2)):
    print(name_for_other_processes(scorer, pathlib.Path("saved")))
"""


def test_a_function_from_a_script_keeps_its_name_until_its_code_or_data_changes(tmp_path):
    def names(script, helper="def scaled(problem, steps, by): ..."):
        (tmp_path / "helper.py").write_text(helper)
        return subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path).split()

    def changed(*edit):
        return [old != new for old, new in zip(first, names(*edit), strict=True)]

    first = names(SCRIPT)
    assert changed("# A comment.\n" + SCRIPT) == [False] * 4
    assert changed(SCRIPT.replace('"d"', '"z"')) == changed(SCRIPT.replace("x+", "y+")) == [True, True, True, False]
    assert changed(SCRIPT.replace('"g"', '"z"'), "def scaled(problem, steps, by): pass") == [False, True, True, True]
    assert mshep_rl.load_scorer(first[2]).score([("p", ["a", "q"])]) == [[1, 0]]
