import errno
import os

import pytest

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.worker import EVENTS_FILE
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import LAB, STAGES, begin, finished, make, stale, why_again


def test_an_edited_or_missing_file_reruns_what_it_touches(tmp_path):
    folder = finished(tmp_path)
    (tmp_path / "sft" / "notes.txt").write_text("mine")
    assert stale(folder) == []
    (tmp_path / "data" / "test.jsonl").write_text("edited")
    assert stale(folder) == STAGES
    (tmp_path / "data" / "keep-edits").touch()
    assert stale(folder) == ["verify", "audit", "evaluate"]
    (tmp_path / "prm" / "train.jsonl").unlink()
    assert stale(folder) == ["prm", "verify", "audit", "ppo", "evaluate"]


def test_a_stage_that_reruns_names_the_changed_file(tmp_path):
    finished(tmp_path)
    (tmp_path / "label" / "labels.jsonl").write_text("edited")
    assert why_again(tmp_path, "label") == "its file labels.jsonl has changed"
    assert why_again(tmp_path, "prm") == "its input `solutions` has changed"
    (tmp_path / "orm" / "test.jsonl").unlink()
    assert why_again(tmp_path, "orm") == "its file test.jsonl is missing"


def test_finished_work_is_moved_aside_and_comes_back(tmp_path):
    folder = RunFolder(finished(tmp_path), LAB)
    old, new = (stage_of(load_recipe("lab", overrides), "sft") for overrides in ([], ["sft.lr=0.1"]))
    assert not folder.reuse(new)
    assert (make(tmp_path, "sft", "sft.lr=0.1", content="remade") / "train.jsonl").read_text() == "made"
    assert folder.reuse(old)
    assert stale(tmp_path) == []
    assert [path.read_text() for path in tmp_path.glob("superseded/*/train.jsonl")] == ["remade"]


def test_only_a_stage_that_resumes_keeps_its_unfinished_work_and_only_for_equal_settings(tmp_path):
    finished(tmp_path)
    for name, overrides, kept in (
        ("label", [], True),
        ("label", ["label.n=2"], False),
        ("verify", [], True),
        ("data", [], False),
    ):
        begin(tmp_path, name)
        work = tmp_path / f"{name}.partial" / "work"
        work.touch()
        begin(tmp_path, name, *overrides)
        assert work.exists() == kept


def test_unfinished_work_comes_back_with_its_settings(tmp_path):
    begin(finished(tmp_path), "label", "label.n=2")
    work = tmp_path / "label.partial" / "work"
    work.write_text("days of it")
    make(tmp_path, "label", "label.n=3")
    assert not (tmp_path / "label" / "work").exists()
    begin(tmp_path, "label", "label.n=2")
    assert work.read_text() == "days of it"


@pytest.mark.parametrize("name", ["sft", "data"], ids=["resumes", "starts anew"])
@pytest.mark.parametrize("failing", ["StageRecord.save", "RunFolder._install"])
def test_a_stage_whose_record_met_a_full_disk_is_finished_by_the_next_run(tmp_path, monkeypatch, name, failing):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if name != "data":
        make(tmp_path, "data")
    settings, partial = begin(tmp_path, name), tmp_path / f"{name}.partial"
    (partial / "work").write_text("days of it")
    (partial / EVENTS_FILE).write_text('{"warning": "odd"}\n{"report": {"steps": 3}}\n')
    with monkeypatch.context() as patch, pytest.raises(RunError, match="no space is left"):
        patch.setattr(f"mshep_rl.pipeline.run_folder.{failing}", full)
        RunFolder(tmp_path, LAB).finish(name, settings, Outcome())
    other = load_recipe("lab", ["data.train_problems=9", "sft.lr=0.1"])
    assert not RunFolder(tmp_path, other).reuse(stage_of(other, name))
    record = RunFolder(tmp_path, LAB).reuse(stage_of(LAB, name))
    assert (record.report, record.warnings, record.files) == ({"steps": 3}, ["odd"], ["work"])
    assert sorted(path.name for path in (tmp_path / name).iterdir()) == ["recipe.yaml", "stage.json", "work"]


def test_a_stage_whose_worker_did_not_report_is_not_finished(tmp_path):
    begin(tmp_path, "data")
    (tmp_path / "data.partial" / EVENTS_FILE).write_text('{"warning": "odd"}\n{"report": {"ste')
    assert not RunFolder(tmp_path, LAB).reuse(stage_of(LAB, "data"))


def test_a_second_run_in_the_same_folder_is_refused(tmp_path):
    second = RunFolder(tmp_path, LAB).opened()
    with RunFolder(tmp_path, LAB).opened(), pytest.raises(ConfigError, match="another `mshep run`"):
        second.__enter__()


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(ConfigError, match="not a run folder"):
        RunFolder(tmp_path, LAB).check()
