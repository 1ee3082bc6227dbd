"""A finished stage whose files have changed. The folder is the first release's, with its records or with today's."""

from pathlib import Path

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.run_folder.record import StageRecord, describe_files
from tests.helpers import stage_of, unpack_saved

RUN = Path("arms/step/seed-0")


either_record = pytest.mark.parametrize("has_digests", [False, True], ids=["earlier release", "today"])


@pytest.fixture
def folder(tmp_path, monkeypatch, has_digests):
    unpack_saved(1, tmp_path)
    monkeypatch.chdir(tmp_path)
    for file in RUN.glob("*/stage.json") if has_digests else ():
        record = StageRecord.read(file.parent)
        record.model_copy(update={"written": describe_files(file.parent, record.files)}).save(file.parent)
    return RunFolder(RUN, load_recipe(RUN / "config.yaml"))


def done(folder):
    return folder.current(plan(folder.recipe)).keys()


def keep_one_row(file):
    (RUN / file).write_text((RUN / file).read_text().splitlines(keepends=True)[0])


@either_record
def test_a_file_that_ends_in_the_middle_reruns_its_stage(folder):
    for file in ("label/labels.jsonl", "sft/model.safetensors", "prm/tokenizer.json", "data/test.jsonl"):
        whole, (name, own) = (RUN / file).read_bytes(), file.split("/")
        assert name in done(folder)
        (RUN / file).write_bytes(whole[:-9])
        assert name not in done(folder)
        assert folder.why_again(stage_of(folder.recipe, name)) == f"its file {own} is cut short"
        folder.check()
        (RUN / file).write_bytes(whole)


@either_record
def test_a_file_that_has_lost_whole_rows_is_not_done(folder):
    for file in ("evaluate/sft_test", "verify/test", "label/labels", "sample/solutions", "data/train"):
        name = file.partition("/")[0]
        assert name in done(folder)
        keep_one_row(f"{file}.jsonl")
        assert name not in done(folder)


@pytest.mark.parametrize("has_digests", [True])
def test_a_change_that_keeps_the_size_is_found(folder):
    weights = RUN / "prm/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\xff" * 4)
    assert "prm" not in done(folder)


@either_record
def test_an_edit_is_asked_about_and_kept_once(folder):
    keep_one_row("label/labels.jsonl")
    with pytest.raises(ConfigError, match=r"labels.jsonl is not as the stage label wrote it.*label/keep-edits"):
        folder.check()
    (RUN / "label/keep-edits").touch()
    folder.check()
    record = folder.reuse(stage_of(folder.recipe, "label"))
    assert "labels.jsonl was edited after the stage wrote it" in record.warnings[-1]
    assert "label" in done(folder) and "prm" not in done(folder)
    assert len((RUN / "label/labels.jsonl").read_text().splitlines()) == 1
    (RUN / "label/labels.jsonl").write_text("{}\n")
    assert "label" not in done(folder)


@either_record
def test_a_damaged_sibling_is_not_taken(folder, tmp_path):
    new, stage = RunFolder(tmp_path / "new", folder.recipe), stage_of(folder.recipe, "data")
    keep_one_row("data/train.jsonl")
    assert not new.reuse(stage, [RUN])


def test_a_folder_whose_stage_json_is_someone_elses_has_no_record(tmp_path):
    (tmp_path / "stage.json").write_text('{"stage": "pretraining"}')
    assert StageRecord.read(tmp_path) is None
