import errno
import os
import shutil

import pytest

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.pipeline import earlier_formats, fingerprints
from mshep_rl.pipeline.fingerprints import fingerprint
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.worker import EVENTS_FILE
from tests.helpers import stage_of

STAGES = ["data", "sft", "sample", "label", "prm", "orm", "verify", "audit", "ppo", "evaluate"]
LAB = load_recipe("lab")


def begin(root, name, *overrides):
    recipe = load_recipe("lab", overrides)
    return RunFolder(root, recipe).begin(stage_of(recipe, name))


def make(root, name, *overrides, content="made"):
    settings = begin(root, name, *overrides)
    for file in ("train", "validation", "test", "solutions", "labels"):
        (root / f"{name}.partial" / f"{file}.jsonl").write_text(content)
    return RunFolder(root, LAB).finish(name, settings, {})


def finished(root, *overrides):
    recipe = load_recipe("lab", overrides)
    with RunFolder(root, recipe).opened():
        for stage in plan(recipe):
            make(root, stage.name, *overrides)
    return root


def stale(root, *overrides):
    planned = plan(recipe := load_recipe("lab", overrides))
    current = RunFolder(root, recipe).current(planned)
    return [stage.name for stage in planned if stage.name not in current]


def why_again(root, name, *overrides):
    recipe = load_recipe("lab", overrides)
    return RunFolder(root, recipe).why_again(stage_of(recipe, name))


@pytest.fixture(scope="module")
def lab_run(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("override", "again"),
    [
        ("jobs=1", []),
        ("label.batch_size=3", []),
        ("engine.vllm.gpu_memory_utilization=0.5", []),
        ("prm.gradient_checkpointing=true", []),
        ("label.engine.vllm.quantization=fp8", ["label", "prm", "verify", "audit", "ppo", "evaluate"]),
        ("engine.prefix_cache_gib=0.5", []),
        ("cpu_dtype=float32", []),
        ("cpu_dtype=bfloat16", STAGES[1:]),
        ("prm.cpu_dtype=bfloat16", ["prm", "verify", "audit", "ppo", "evaluate"]),
        ("label.engine.cpu_dtype=auto", ["label", "prm", "verify", "audit", "ppo", "evaluate"]),
        ("ppo.oracle=true", ["audit", "ppo", "evaluate"]),
        ("seed=1", STAGES[1:]),
        ("task.step_rule=paragraph", STAGES[2:]),
        ("task.answer_form=marked", STAGES[2:]),
        ("task.prompt='Q: {problem}'", STAGES[1:]),
        ("task.checker=tests.user_code:same_words", STAGES),
        ("ppo.flags.logger.tensorboard_dir=elsewhere", []),
        ("ranks=2", []),
        ("evaluate.stop=[Q]", ["evaluate"]),
        ("label.method=outcome", ["label", "prm", "verify", "audit", "ppo", "evaluate"]),
        ("rounds=2", ["sample_2", "label_2", "prm_2", "verify_2", "audit_2", "ppo_2", "evaluate"]),
        ("task.oracle=null", ["label", "prm", "verify", "audit", "ppo", "evaluate"]),
        ("label.n=4", ["label", "prm", "verify", "audit", "ppo", "evaluate"]),
        ("orm.lr=0.1", ["orm", "verify", "audit"]),
        ("ppo.shaping=paper", ["audit", "ppo", "evaluate"]),
        ("ppo.flags.actor.adam.lr=0.1", ["ppo", "evaluate"]),
    ],
)
def test_a_changed_setting_reruns_only_what_depends_on_it(lab_run, override, again):
    assert stale(lab_run, override) == again


def test_a_stage_that_reruns_says_why(tmp_path):
    finished(tmp_path)
    assert why_again(tmp_path, "sft", "sft.lr=0.1") == "sft.lr was 0.004, and is 0.1"
    assert why_again(tmp_path, "ppo", "ppo.flags.actor.adam.lr=0.1") == "ppo.flags.actor.adam.lr was 0.0005, and is 0.1"
    assert why_again(tmp_path, "sample", "task.step_rule=marker") == 'task.step_rule was "line", and is "marker"'
    (tmp_path / "label" / "labels.jsonl").write_text("edited")
    assert why_again(tmp_path, "label") == "its file labels.jsonl has changed"
    assert why_again(tmp_path, "prm") == "its input `solutions` has changed"
    (tmp_path / "orm" / "test.jsonl").unlink()
    assert why_again(tmp_path, "orm") == "its file test.jsonl is missing"


@pytest.mark.parametrize(
    ("key", "parameters", "first"),
    [
        ("task.checker", "problem, response", "sample"),
        ("task.step_rule", "text", "sample"),
        ("label.method", "solution", "label"),
        ("given.prm", "problem, steps", "verify"),
        ("ppo.shaping.advantage.estimator", "batch", "ppo"),
    ],
)
def test_a_users_function_counts_by_its_file(tmp_path, monkeypatch, key, parameters, first):
    module = key.replace(".", "_")
    (file := tmp_path / f"{module}.py").write_text(f"def f({parameters}): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    root = finished(tmp_path / "run", setting := f"{key}={module}:f")
    assert stale(root, setting) == []
    file.write_text(file.read_text() + "# Edited.")
    assert stale(root, setting)[0] == first
    assert why_again(root, first, setting) == f"the code of {module}:f has changed"


def test_each_round_starts_from_the_last_policy():
    stages = {stage.name: stage for stage in plan(load_recipe("lab", ["rounds=3"]))}
    assert {name: stages[name].needs - {"data"} for name in ("sample_3", "label_3", "prm_3", "ppo_3", "evaluate")} == {
        "sample_3": {"ppo_2"},
        "label_3": {"ppo_2", "sample_3"},
        "prm_3": {"ppo_2", "label_3"},
        "ppo_3": {"ppo_2", "prm_3"},
        "evaluate": {"sft", "ppo_3"},
    }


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


def test_a_users_file_and_the_run_folder_count_by_content_not_place(tmp_path):
    (tmp_path / "a.jsonl").write_text("1")
    finished(tmp_path / "run", f"task.train={tmp_path}/a.jsonl")
    moved = shutil.copytree(tmp_path / "run", tmp_path / "moved")
    (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == []
    (tmp_path / "b.jsonl").write_text("22")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == STAGES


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
        (work := tmp_path / f"{name}.partial" / "work").touch()
        begin(tmp_path, name, *overrides)
        assert work.exists() == kept


def test_unfinished_work_comes_back_with_its_settings(tmp_path):
    begin(finished(tmp_path), "label", "label.n=2")
    (work := tmp_path / "label.partial" / "work").write_text("days of it")
    make(tmp_path, "label", "label.n=3")
    assert not (tmp_path / "label" / "work").exists()
    begin(tmp_path, "label", "label.n=2")
    assert work.read_text() == "days of it"


def test_an_earlier_releases_unfinished_work_under_a_served_scorer_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "served_content", lambda url: "its digest")
    url = "http://me:MADEUP@127.0.0.1:9"
    settings = begin(finished(tmp_path), "ppo", f"given.prm={url}")
    as_released = {key: value for key, value in settings.items() if value != "its digest"} | {"scorers.prm": [url]}
    del as_released["ppo.oracle"], as_released["task.thinking"]
    (tmp_path / "ppo.partial/.settings.json").unlink()
    (tmp_path / "ppo.partial/.fingerprint").write_text(fingerprint(as_released))
    (work := tmp_path / "ppo.partial/work").touch()
    begin(tmp_path, "ppo", f"given.prm={url}")
    assert work.exists()


def test_a_given_model_counts_with_the_weights_that_its_file_names(tmp_path):
    (weights := tmp_path / "weights").mkdir()
    (weights / "model.safetensors").write_text("1")
    (tmp_path / "prm.yaml").write_text("{kind: prm, step_rule: line, encoding: {}, weights: weights}")
    folder = finished(tmp_path / "run", given := f"given.prm={tmp_path}/prm.yaml")
    assert "ppo" not in stale(folder, given)
    (weights / "model.safetensors").write_text("22")
    assert {"verify", "audit", "ppo"} <= set(stale(folder, given))


@pytest.mark.parametrize("name", ["sft", "data"], ids=["resumes", "starts anew"])
@pytest.mark.parametrize("failing", ["write_json", "RunFolder._install"])
def test_a_stage_whose_receipt_met_a_full_disk_is_finished_by_the_next_run(tmp_path, monkeypatch, name, failing):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if name != "data":
        make(tmp_path, "data")
    settings, partial = begin(tmp_path, name), tmp_path / f"{name}.partial"
    (partial / "work").write_text("days of it")
    (partial / EVENTS_FILE).write_text('{"warning": "odd"}\n{"report": {"steps": 3}}\n')
    with monkeypatch.context() as patch, pytest.raises(RunError, match="no space is left"):
        patch.setattr(f"mshep_rl.pipeline.run_folder.{failing}", full)
        RunFolder(tmp_path, LAB).finish(name, settings, {})
    other = load_recipe("lab", ["data.train_problems=9", "sft.lr=0.1"])
    assert not RunFolder(tmp_path, other).reuse(stage_of(other, name))
    receipt = RunFolder(tmp_path, LAB).reuse(stage_of(LAB, name))
    assert (receipt["report"], receipt["warnings"], receipt["files"]) == ({"steps": 3}, ["odd"], ["work"])
    assert sorted(path.name for path in (tmp_path / name).iterdir()) == ["recipe.yaml", "stage.json", "work"]


def test_a_stage_whose_worker_did_not_report_is_not_finished(tmp_path):
    begin(tmp_path, "data")
    (tmp_path / "data.partial" / EVENTS_FILE).write_text('{"warning": "odd"}\n{"report": {"ste')
    assert not RunFolder(tmp_path, LAB).reuse(stage_of(LAB, "data"))


def test_a_changed_secret_reruns_nothing_and_none_is_saved(tmp_path):
    keys = "stages.up.type=tests.unit.pipeline.test_run_folder:Upload", "stages.up.url=http://me:{}@host/a?token={}&b=1"
    first = keys[0], keys[1].format("MADEUP1", "MADEUP2"), "stages.up.api_key=MADEUP3", "engine.vllm.hf_token=MADEUP4"
    finished(tmp_path, *first, "ppo.flags.logger.wandb.key=MADEUP5")
    assert [path for path in tmp_path.rglob("*") if path.is_file() and "MADEUP" in path.read_text()] == []
    assert stale(tmp_path, keys[0], keys[1].format("new", "new"), "stages.up.api_key=new") == []
    assert stale(tmp_path, keys[0], "stages.up.url=http://host/a?b=1") == []
    assert stale(tmp_path, keys[0], "stages.up.url=http://host/a?b=2") == ["up"]


class Upload(Stage):
    url: str
    api_key: str | None = None

    def run(self, job):
        raise NotImplementedError


def test_a_second_run_in_the_same_folder_is_refused(tmp_path):
    second = RunFolder(tmp_path, LAB).opened()
    with RunFolder(tmp_path, LAB).opened(), pytest.raises(ConfigError, match="another `mshep run`"):
        second.__enter__()


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(ConfigError, match="not a run folder"):
        RunFolder(tmp_path, LAB).check()


@pytest.mark.parametrize(
    ("name", "overrides", "digest"),
    [("lab", [], "645359e2d86c"), ("lab", ["method=rft"], "9789a8f41d93"), ("smollm2-gsm8k", [], "5c1bc3cc1dde")],
)
def test_a_folder_of_the_first_release_has_the_same_fingerprints(name, overrides, digest):
    """The digests are those of 9e02065. A new key that reaches them would make every saved run start over."""
    parts = earlier_formats.parts_by_stage(recipe := load_recipe(name, [*overrides, "defaults=1"]))
    assert fingerprint([parts[stage.name][0] for stage in plan(recipe) if stage.name != "audit"])[:12] == digest


def test_an_engine_that_leaves_the_recipes_dtype_reruns_its_stage(tmp_path):
    folder = finished(tmp_path, "cpu_dtype=bfloat16")
    assert stale(folder, "cpu_dtype=bfloat16", "label.engine.cpu_dtype=float32")[0] == "label"
