"""The times that a dry run works out from a trial."""

import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.pipeline.checks import as_trial, dry_run
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.worker import working_seconds

FEW = ["task.train=lab:test", "task.test=lab:validation", "task.validation=null", "data.validation_problems=8"]


def events(what, *counts_and_times):
    return [{"progress": [what, done, 100, ""], "at": at} for done, at in counts_and_times]


def test_loading_is_not_work():
    drawing = events("candidates", (0, 0), (0, 30), (60, 32), (100, 33))
    assert working_seconds([*drawing, {"info": "text"}, *events("scores", (0, 33), (0, 50), (100, 54))]) == 7


def test_neither_the_first_step_nor_a_checkpoint_sets_a_trainings_pace():
    steps = events("training steps", (0, 5), (1, 20), (2, 21), (3, 40), (4, 41))
    assert working_seconds([*events("rows", (0, 0), (100, 5)), *steps]) == 4


@pytest.fixture
def tried(tmp_path):
    """A run folder whose trial got as far as sampling. Each stage took 10 s to start, and then worked for 2."""
    trial = as_trial(load_recipe("lab", FEW))
    folder = RunFolder(tmp_path / "trial", trial)
    data, sft, sample = plan(trial)[:3]
    with folder.opened():
        for stage in (data, sft, sample):
            settings = folder.begin(stage)
            if stage is data:
                stage.run(Job(folder.root, folder.partial("data")))
            if stage is sample:
                write_jsonl(folder.partial("sample") / "solutions.jsonl", [{"steps": ["1"]}])
            outcome = Outcome(report={"generated_tokens": 1000}, working_seconds=2, device="a toaster")
            folder.finish(stage.name, settings, outcome, seconds=12)
    return tmp_path


def test_only_the_work_grows_with_the_run(tried):
    states = dry_run(load_recipe("lab", FEW), tried, until="label")
    assert states["data"].seconds == 12 and states["label"].seconds is None
    assert states["sft"].seconds == pytest.approx(10 + 2 * 1500 / 8)
    assert states["sample"].seconds == pytest.approx(10 + 2 * states["sample"].tokens.generated / 1000)
    assert states["sample"].rate.device == "a toaster"


@pytest.mark.parametrize("change", ["sft.batch_size=32", "ranks=2"])
def test_a_trial_with_other_settings_gives_no_time(change, tried):
    states = dry_run(load_recipe("lab", [*FEW, change]), tried, until="sft")
    assert states["data"].seconds and states["sft"].seconds is None
