"""What the second release saved opens whole, and goes on under the defaults that it began with.

tests/data/make_version_2.sh made these files with its code.
"""

import json
import shutil
from pathlib import Path

import pytest

import mshep_rl
from mshep_rl import config
from mshep_rl.experiments.ablation import Ablation, as_begun
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from tests.helpers import mshep, unpack_saved

ADDED_SINCE = {"calculator", "one-gpu-gsm8k"}


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    unpack_saved(2, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "supervised", lambda command, *_, **__: pytest.fail(f"a stage started: {command}"))


def states(keys):
    return json.loads(mshep(f"run recipe.yaml {keys} --out run --dry-run --json").stdout)


@pytest.mark.parametrize("recipe", ["recipe.yaml", "run/config.yaml"])
def test_the_same_command_or_the_saved_config_reruns_nothing_however_often(recipe):
    before = json.loads(Path("run/results.json").read_text())
    for _ in range(2):
        run = mshep_rl.run(recipe, "run")
        assert json.loads(Path("run/results.json").read_text()).items() >= before.items()
    assert (run.recipe.label.strategy, run.recipe.ppo.shaping.baseline) == ("fast", "pooled")
    assert Path("run/report.html").is_file()


@pytest.mark.parametrize("name", sorted({path.stem for path in config.shipped("recipes").glob("*.yaml")} - ADDED_SINCE))
def test_a_shipped_recipe_gives_the_values_in_the_folders_config(name):
    folder = Path("shipped") / name
    resumed, as_saved = load_recipe(name, out=folder), load_recipe(folder / "config.yaml")
    left_out = {"libraries", "note"}
    assert resumed.model_dump(exclude=left_out) == as_saved.model_dump(exclude=left_out)
    assert [transform.type for transform in resumed.ppo.shaping.step.transforms] in (["clip"], [])


def test_a_recipe_that_was_folded_into_its_parent_resumes_from_its_config():
    label = load_recipe("shipped/lab-adaptive/config.yaml").label
    assert label.identity == load_recipe("lab").label.identity


def test_a_new_folder_gets_todays_defaults_and_so_does_an_old_one_that_asks():
    for recipe in (load_recipe("lab", out=Path("new")), load_recipe("lab", ["defaults=2"], Path("shipped/lab"))):
        assert (recipe.label.strategy, recipe.ppo.shaping.step.transforms[0].type) == ("adaptive", "blame")


def test_a_changed_setting_reruns_only_what_it_touches():
    found = states("ppo.shaping=blame")
    assert [found[name] for name in ("label", "prm", "ppo")] == ["done", "done", "to run"]


def test_ppo_under_the_earlier_baseline_is_not_taken_for_ppo_under_todays():
    assert states("ppo.shaping.advantage.baseline=total")["ppo"] == "to run"
    keys = "ppo.shaping=clip", "ppo.shaping.advantage.estimator=group_norm"
    todays, earlier = (load_recipe("lab", [*keys, f"defaults={number}"]).ppo.identity for number in (2, 1))
    assert todays != earlier


@pytest.mark.parametrize(("name", "keys"), [("default", ""), ("adaptive", "strategy=adaptive")])
def test_a_half_finished_labelling_file_goes_on_under_the_defaults_that_it_began_with(name, keys):
    command = f"label run/sft run/sample/solutions.jsonl n=2 max_new_tokens=8 {keys} --task lab --out {name}.jsonl"
    result = mshep(command)
    assert result.exit_code == 0 and "has 3 of its 6 problems already" in result.stderr


def test_a_saved_prm_gives_the_same_scores():
    rows = mshep_rl.read_solutions("scored.jsonl")
    scores = mshep_rl.load_scorer("run/prm").score([(row.problem, row.steps) for row in rows])
    assert any(scores) and scores == [pytest.approx(row.step_scores, abs=1e-5) for row in rows]


def test_an_arm_that_asks_for_the_earlier_defaults_does_not_give_them_to_its_siblings():
    ablation = Ablation(recipe="lab", seeds=[0], arms={"new": {}, "old": {"defaults": 1}})
    with RunFolder("arms/old/seed-0", ablation.recipe_for("old", 0)).opened():
        config.save(ablation, Path("arms/ablation.yaml"))
    assert as_begun(ablation, Path("arms")).recipe_for("new", 0).defaults == 2
    shutil.copytree("shipped/lab", "earlier/new/seed-0")
    assert as_begun(ablation, Path("earlier")).recipe_for("new", 0).defaults == 1
