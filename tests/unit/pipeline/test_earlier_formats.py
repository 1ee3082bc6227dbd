import shutil
from pathlib import Path

import pytest

from mshep_rl import config
from mshep_rl.data.files import file_digest
from mshep_rl.pipeline import earlier_formats
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage_record import StageRecord, fingerprint
from tests.data.make_stage_settings import write_inputs
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import begin, finished, stale

RELEASED_CARDS = {
    "llama3.1-8b-prm-deepseek-data": "7d68f4f665b7",
    "llama3.1-8b-prm-mistral-data": "e23bde1d841d",
    "math-shepherd-mistral-7b-prm": "a79ee5867a52",
    "pure-prm-7b": "60c107667afa",
    "qwen2.5-math-prm-7b": "be12bd4f0926",
    "reasonflux-prm-7b": "275258fa9a8e",
    "skywork-o1-open-prm-1.5b": "de5166043e4e",
    "skywork-o1-open-prm-7b": "e540953598b0",
}
"""The start of each card's digest in the second release."""
VERSION_1_HASHES = {
    "llama3.1-8b-prm-deepseek-data": "6bc49d5252eb40e60a57dffaa980e53a120b81172dcac82764c35888bd24c5c0",
    "llama3.1-8b-prm-mistral-data": "bccdd54fab91b540d15763b7757eeceb98b6dc02535820ebf54b3a35a2f81db3",
    "math-shepherd-mistral-7b-prm": "3ac10ae957443e639e9eefe3374cf782d170a9f48cb792c407427e8bf009cb41",
    "qwen2.5-math-prm-7b": "7f0200454bf8a550fb973dfed371fa62d9144caa980f5f3be6fda060ed6d6f81",
}
"""The fingerprint that 9e02065 gives the lab's `verify`, with each of its cards and the inputs of `write_inputs`."""


def without_pooling(card):
    return "".join(line for line in card.splitlines(keepends=True) if "pooling:" not in line)


@pytest.mark.parametrize(
    ("name", "overrides", "digest"),
    [("lab", [], "645359e2d86c"), ("lab", ["method=rft"], "9789a8f41d93"), ("smollm2-gsm8k", [], "5c1bc3cc1dde")],
)
def test_a_folder_of_the_first_release_has_the_same_fingerprints(name, overrides, digest):
    """The digests are those of 9e02065. A new key that reaches them would make every saved run start over."""
    recipe = load_recipe(name, [*overrides, "defaults=1"])
    parts = earlier_formats.version_1_parts(recipe)
    assert fingerprint([parts[stage.name].settings for stage in plan(recipe) if stage.name != "audit"])[:12] == digest


def test_an_earlier_releases_unfinished_work_under_a_served_scorer_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("mshep_rl.pipeline.stage_record.served_content", lambda url: "its digest")
    url = "http://me:MADEUP@127.0.0.1:9"
    settings = begin(finished(tmp_path), "ppo", f"given.prm={url}")
    as_released = {key: value for key, value in settings.items() if value != "its digest"} | {"scorers.prm": [url]}
    del as_released["ppo.oracle"], as_released["task.thinking"], as_released["task.past_context"]
    (tmp_path / "ppo.partial/.settings.json").unlink()
    (tmp_path / "ppo.partial/.fingerprint").write_text(fingerprint(as_released))
    work = tmp_path / "ppo.partial/work"
    work.touch()
    begin(tmp_path, "ppo", f"given.prm={url}")
    assert work.exists()


@pytest.mark.parametrize("name", sorted(RELEASED_CARDS))
def test_a_shipped_card_named_by_its_path_reruns_nothing_for_its_new_pooling_line(name, tmp_path):
    shipped, card = config.find(name, "reward_models").read_text(), tmp_path / "card.yaml"
    card.write_text(without_pooling(shipped))
    assert file_digest(card).startswith(RELEASED_CARDS[name])
    keys = f"given.prm={card}", "orm=null"
    folder = finished(tmp_path / "run", *keys)
    card.write_text(shipped)
    assert stale(folder, *keys) == []


@pytest.mark.parametrize("name", sorted(VERSION_1_HASHES))
def test_a_card_that_the_first_release_shipped_reruns_nothing_until_the_user_edits_it(name, tmp_path):
    card = Path(shutil.copy(config.find(name, "reward_models"), tmp_path))
    folder = RunFolder(tmp_path / "run", load_recipe("lab", [f"given.prm={card}", "orm=null", "defaults=1"]))
    stage = stage_of(folder.recipe, "verify")
    write_inputs(stage, folder.root)
    StageRecord(fingerprint=VERSION_1_HASHES[name]).save(folder.root / "verify")
    assert folder.why_again(stage) is None
    card.write_text(card.read_text() + "# Edited.")
    assert folder.why_again(stage) == "its inputs have changed"


@pytest.mark.parametrize("edit", [without_pooling, lambda text: text.replace("pooling: product", "pooling: min")])
def test_a_users_own_edit_of_a_cards_pooling_reruns_what_scores_by_it(edit, tmp_path):
    card = Path(shutil.copy(config.find("qwen2.5-math-prm-7b", "reward_models"), tmp_path))
    keys = f"given.prm={card}", "orm=null"
    folder = finished(tmp_path / "run", *keys)
    card.write_text(edit(card.read_text()))
    assert stale(folder, *keys) == ["verify", "audit", "ppo", "evaluate"]
