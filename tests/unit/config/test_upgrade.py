import json

import pytest

from mshep_rl.config import changes
from mshep_rl.config.upgrade import upgrade, without_added_keys
from mshep_rl.labeling.settings import Label
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage_record import StageRecord, fingerprint
from tests.data.make_stage_settings import RECIPES, write_inputs
from tests.helpers import ROOT, stage_of

SAVED = [json.loads(line) for line in (ROOT / "tests/data/stage_settings.jsonl").read_text().splitlines()]
ADVICE = (
    "If you have added a setting, give it a row in ADDED_KEYS in mshep_rl/config/upgrade.py, with the value that "
    "keeps the old behaviour. If you have changed a default, keep the old one in mshep_rl/config/earlier_defaults.py."
)


def test_a_missing_key_takes_the_value_that_it_stood_for_and_not_todays_default():
    now = Label().identity
    saved = {key: value for key, value in now.items() if key != "adaptive"}
    assert changes(upgrade(saved, now), now) == (
        "adaptive.error_rate was 0.1, and is 0.2; adaptive.keep_rollouts was 0, and is 4"
    )


def test_a_saved_value_is_kept():
    assert upgrade({"task": {"thinking": True}}, {"task": {"thinking": False}}) == {"task.thinking": True}


def test_a_key_that_the_work_does_not_depend_on_is_not_added():
    assert upgrade({"seed": 1}, {"seed": 1}) == {"seed": 1}


def test_a_name_matches_only_whole_parts_of_a_key():
    assert upgrade({}, {"label.method": "rule", "label.my_method": "rule"}) == {"label.method": "monte_carlo"}


def test_the_keys_of_adaptive_are_dropped_under_another_strategy():
    now = {"label.strategy": "fast"}
    assert upgrade(now | {"label.adaptive.draws": 2}, now) == now


def test_an_added_key_was_hashed_only_when_it_had_another_value():
    settings = {"by_problem": True, "encoding": {"tag": "x", "readout": "labels"}}
    assert without_added_keys(settings) == {"by_problem": True, "encoding": {"tag": "x"}}


def test_the_keys_of_a_method_that_is_not_in_use_are_dropped():
    now = {"label.method": "rule"}
    assert upgrade(now | {"label.nli_model": "mine", "label.consensus": ["nli", "judge"]}, now) == now


def released_stages(line, tmp_path, monkeypatch):
    """Yields each stage of a recipe, a run folder that has its inputs, and the settings that the release saved."""
    monkeypatch.chdir(ROOT)  # One recipe names a shipped card by its path.
    name, *overrides = line.split()
    recipe = load_recipe(name, [*overrides, "defaults=1"])
    rows = [row for row in SAVED if row["recipe"] == line]
    assert rows
    for row in rows:
        stage, folder = stage_of(recipe, row["stage"]), RunFolder(tmp_path / row["stage"], recipe)
        write_inputs(stage, folder.root)
        yield stage, folder, row["settings"]


@pytest.mark.parametrize("line", RECIPES, ids=range(len(RECIPES)))
def test_a_stage_that_the_release_finished_is_still_done(line, tmp_path, monkeypatch):
    for stage, folder, saved in released_stages(line, tmp_path, monkeypatch):
        StageRecord(fingerprint=fingerprint(saved), settings=saved).save(folder.root / stage.name)
        reason = folder.why_again(stage)
        assert reason is None, f"Saved runs of `{line}` would do {stage.name} again, because {reason}. {ADVICE}"


@pytest.mark.parametrize("line", RECIPES, ids=range(len(RECIPES)))
def test_a_stage_that_the_release_began_keeps_its_work(line, tmp_path, monkeypatch):
    for stage, folder, saved in released_stages(line, tmp_path, monkeypatch):
        if not stage.resumes:
            continue
        partial = folder.partial(stage.name)
        partial.mkdir(parents=True)
        (partial / ".fingerprint").write_text(fingerprint(saved))
        (partial / "work").touch()
        folder.begin(stage)
        assert (partial / "work").exists(), f"Saved runs of `{line}` would begin {stage.name} anew. {ADVICE}"
