"""What the first release saved opens whole. tests/data/make_version_1.sh made these files with its code."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import mshep_rl
from mshep_rl import config
from mshep_rl.data import write_jsonl
from mshep_rl.pipeline import earlier_formats, runner, worker
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.stage_record import StageRecord
from tests.helpers import mshep, stage_of, unpack_saved
from tests.unit.scoring.server.fakes import LOW, serving

RUN = Path("arms/step/seed-0")


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    unpack_saved(1, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "supervised", lambda command, *_, **__: pytest.fail(f"a stage started: {command}"))


def states(*overrides):
    return json.loads(mshep(f"run recipe.yaml {' '.join(overrides)} --out {RUN} --dry-run --json").stdout)


@pytest.fixture
def started(monkeypatch):
    """The names of the stages that are started. Each runs in this process, in place of its worker."""
    names = []

    def run_here(command, *_, **__):
        root, name = Path(command[-2]), command[-1]
        names.append(name)
        job = Job(root, root / f"{name}.partial")
        report = worker.run_stage(stage_of(load_recipe(job.out / "recipe.yaml"), name), job)
        write_jsonl(job.out / worker.EVENTS_FILE, [{"report": report}])
        return nullcontext(SimpleNamespace(poll=lambda: 0))

    monkeypatch.setattr(runner, "supervised", run_here)
    return names


def test_the_same_commands_rerun_nothing_and_give_the_same_results():
    before = {path: json.loads(path.read_text()) for path in Path("arms").rglob("results.json")}
    assert mshep("ablate ablation.yaml --out arms").exit_code == 0
    run = mshep_rl.run("recipe.yaml", RUN)
    assert len(before) == 3
    for path, results in before.items():
        assert json.loads(path.read_text()).items() >= results.items()
    assert (run.ppo.rollouts, run.verification.n, run.model) == (16, 2, str(RUN.resolve() / "ppo"))


def test_a_finished_run_opens_when_the_server_of_its_given_prm_is_gone():
    with serving(LOW) as url:
        keys = [f"given.prm={url}"]
    recipe = load_recipe("recipe.yaml", keys, RUN)
    for name in ("verify", "ppo"):  # As if the run had been made with that server.
        record = StageRecord.read(RUN / name)
        fingerprint = earlier_formats._version_1_fingerprint(recipe, name, RUN)
        record.model_copy(update={"fingerprint": fingerprint}).save(RUN / name)
        config.save(recipe.as_saved(), RUN / name / "recipe.yaml")
    assert mshep_rl.run("recipe.yaml", RUN, keys).ppo.rollouts == 16


def test_an_audit_that_distrusts_the_prm_does_not_stop_that_releases_run(started):
    shutil.rmtree(RUN / "evaluate")
    run = mshep_rl.run("recipe.yaml", RUN)
    assert started == ["audit", "evaluate"] and not run.audit.passed
    assert not stage_of(run.recipe, "audit").stops_ppo


def test_a_folder_is_read_as_it_was_saved():
    assert mshep_rl.load_run(RUN).labeling.solutions > 0
    assert mshep("report arms").exit_code == 0


def test_a_changed_setting_reruns_what_it_would_in_a_new_folder_and_is_named():
    found = states("task.step_rule=paragraph")
    assert (found["sft"], found["sample"]) == ("done", "to run")
    assert found["reasons"]["sample"] == 'task.step_rule was "line", and is "paragraph"'
    assert states("ppo.flags.logger.tensorboard_dir=elsewhere")["evaluate"] == "done"
    assert states("prm.lr=0.5")["reasons"]["prm"] == "prm.lr was 0.001, and is 0.5"


def test_an_input_counts_by_its_content():
    shutil.move("model", "moved")
    assert states("model=moved")["evaluate"] == "done"
    with (RUN / "label/labels.jsonl").open("a") as file:
        file.write("\n")
    assert [states("model=moved")[name] for name in ("label", "prm", "orm")] == ["done", "to run", "done"]


def test_a_dry_run_gives_the_state_of_every_seed():
    left = json.loads(mshep("ablate ablation.yaml seeds=[0,1] --out arms --dry-run --json").stdout)
    assert left["outcome"] == "seed 0: done; seed 1: sft ppo evaluate"
    assert "16 completions" in " ".join(mshep("ablate ablation.yaml seeds=[0,1] --out arms --dry-run").stdout.split())


def test_a_half_finished_labelling_file_goes_on():
    start = Path("labels.jsonl").read_bytes()
    result = mshep(f"label {RUN}/sft {RUN}/sample/solutions.jsonl n=2 max_new_tokens=8 --task lab --out labels.jsonl")
    assert "has 3 of its 6 problems already" in result.stderr
    assert Path("labels.jsonl").read_bytes().startswith(start)
    assert len({row.id for row in mshep_rl.read_solutions("labels.jsonl")}) == 6


def test_a_half_finished_stage_goes_on(caplog):
    caplog.set_level("INFO")
    recipe = load_recipe("recipe.yaml", out=Path("interrupted"))
    folder, stage = RunFolder("interrupted", recipe), stage_of(recipe, "label")
    folder.begin(stage)
    assert worker.run_stage(stage, Job(folder.root, folder.partial("label")))["problems"] == 6
    assert "has 3 of its 6 problems already" in caplog.text


def test_a_saved_prm_gives_the_same_scores():
    rows = mshep_rl.read_solutions("scored.jsonl")
    scores = mshep_rl.load_scorer(RUN / "prm").score([(row.problem, row.steps) for row in rows])
    assert any(scores) and scores == [pytest.approx(row.step_scores, abs=1e-5) for row in rows]


def test_a_users_stage_that_reads_a_file_which_is_not_there_is_refused():
    keys = "stages.mine.type=tests.user_code:CountWords stages.mine.answers=evaluate/nope.jsonl"
    said = mshep(f"run recipe.yaml {keys} --out {RUN}").stderr
    assert "reads evaluate/nope.jsonl, but evaluate has only sft_test.jsonl" in said
