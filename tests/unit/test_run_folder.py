import hashlib
import json
import shutil

import pytest
from pydantic_core import to_jsonable_python

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder

STAGES = ["data", "sft", "sample", "label", "prm", "orm", "verify", "ppo", "evaluate"]
LAB = load_recipe("lab")


def make(folder, stage, content="made"):
    folder.begin(stage, LAB)
    for name in ("train.jsonl", "validation.jsonl", "test.jsonl"):
        (folder.partial(stage.name) / name).write_text(content)
    return folder.finish(stage.name, {"fingerprint": folder.fingerprint(stage)})


def finished(root, *overrides):
    folder, recipe = RunFolder(root), load_recipe("lab", overrides)
    with folder.opened(recipe):
        for stage in plan(recipe):
            make(folder, stage)
    return folder


def stale(folder, *overrides):
    current = folder.current(plan(load_recipe("lab", overrides)))
    return [name for name in STAGES if name not in current]


@pytest.mark.parametrize(
    ("override", "again"),
    [
        ("jobs=1", []),
        ("label.batch_size=3", []),
        ("engine.vllm.gpu_memory_utilization=0.5", []),
        ("prm.gradient_checkpointing=true", []),
        ("label.engine.vllm.quantization=fp8", ["label", "prm", "verify", "ppo", "evaluate"]),
        ("engine.prefix_cache_gib=0.5", []),
        ("cpu_dtype=float32", []),
        ("cpu_dtype=bfloat16", STAGES[1:]),
        ("prm.cpu_dtype=bfloat16", ["prm", "verify", "ppo", "evaluate"]),
        ("label.engine.cpu_dtype=auto", ["label", "prm", "verify", "ppo", "evaluate"]),
        ("ppo.oracle=true", ["ppo", "evaluate"]),
        ("seed=1", STAGES[1:]),
        ("task.step_rule=paragraph", STAGES[1:]),
        ("task.oracle=null", ["label", "prm", "verify", "ppo", "evaluate"]),
        ("label.n=4", ["label", "prm", "verify", "ppo", "evaluate"]),
        ("orm.lr=0.1", ["orm", "verify"]),
        ("ppo.shaping=paper", ["ppo", "evaluate"]),
        ("ppo.flags.actor.adam.lr=0.1", ["ppo", "evaluate"]),
    ],
)
def test_a_changed_setting_reruns_only_what_depends_on_it(tmp_path, override, again):
    assert stale(finished(tmp_path), override) == again


def test_an_edited_or_missing_file_reruns_what_it_touches(tmp_path):
    folder = finished(tmp_path)
    (tmp_path / "sft" / "notes.txt").write_text("mine")
    assert stale(folder) == []
    (tmp_path / "data" / "test.jsonl").write_text("edited")
    assert stale(folder) == ["verify", "evaluate"]
    (tmp_path / "prm" / "train.jsonl").unlink()
    assert stale(folder) == ["prm", "verify", "ppo", "evaluate"]


def test_a_users_file_and_the_run_folder_count_by_content_not_place(tmp_path):
    (tmp_path / "a.jsonl").write_text("1")
    finished(tmp_path / "run", f"task.train={tmp_path}/a.jsonl")
    moved = RunFolder(shutil.copytree(tmp_path / "run", tmp_path / "moved"))
    (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == []
    (tmp_path / "b.jsonl").write_text("22")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == STAGES


def test_finished_work_is_moved_aside_and_comes_back(tmp_path):
    folder = finished(tmp_path)
    old, new = (plan(load_recipe("lab", overrides))[1] for overrides in ([], ["sft.lr=0.1"]))
    assert not folder.reuse("sft", folder.fingerprint(new))
    assert (make(folder, new, "remade") / "train.jsonl").read_text() == "made"
    assert folder.reuse("sft", folder.fingerprint(old))
    assert stale(folder) == []
    assert [path.read_text() for path in tmp_path.glob("superseded/*/train.jsonl")] == ["remade"]


def test_only_a_stage_that_resumes_keeps_its_unfinished_work_and_only_for_equal_settings(tmp_path):
    folder = finished(tmp_path)
    for index, overrides, kept in ((3, [], True), (3, ["label.n=2"], False), (6, [], False)):
        folder.begin(stage := plan(LAB)[index], LAB)
        (work := folder.partial(stage.name) / "work").touch()
        folder.begin(plan(load_recipe("lab", overrides))[index], LAB)
        assert work.exists() == kept


def test_unfinished_work_comes_back_with_its_settings(tmp_path):
    folder = finished(tmp_path)
    first, second = (plan(load_recipe("lab", [f"label.n={n}"]))[3] for n in (2, 3))
    folder.begin(first, LAB)
    (work := folder.partial("label") / "work").write_text("days of it")
    make(folder, second)
    assert not (tmp_path / "label" / "work").exists()
    folder.begin(first, LAB)
    assert work.read_text() == "days of it"


def test_a_given_model_counts_with_the_weights_that_its_file_names(tmp_path):
    (weights := tmp_path / "weights").mkdir()
    (weights / "model.safetensors").write_text("1")
    (tmp_path / "prm.yaml").write_text("{kind: prm, step_rule: line, encoding: {}, weights: weights}")
    folder = finished(tmp_path / "run", given := f"given.prm={tmp_path}/prm.yaml")
    assert "ppo" not in stale(folder, given)
    (weights / "model.safetensors").write_text("22")
    assert {"verify", "ppo"} <= set(stale(folder, given))


def test_a_second_run_in_the_same_folder_is_refused(tmp_path):
    recipe = load_recipe("lab")
    second = RunFolder(tmp_path).opened(recipe)
    with RunFolder(tmp_path).opened(recipe), pytest.raises(ConfigError, match="another `mshep run`"):
        second.__enter__()


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(ConfigError, match="not a run folder"):
        RunFolder(tmp_path).check()


@pytest.mark.parametrize(
    ("name", "overrides", "digest"),
    [("lab", [], "645359e2d86c"), ("lab", ["method=rft"], "9789a8f41d93"), ("smollm2-gsm8k", [], "5c1bc3cc1dde")],
)
def test_a_folder_of_the_first_release_has_the_same_fingerprints(name, overrides, digest):
    """The digests are those of 9e02065. A new key that reaches them would make every saved run start over."""
    settings = to_jsonable_python([stage.settings for stage in plan(load_recipe(name, overrides))])
    assert hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12] == digest


def test_an_engine_that_leaves_the_recipes_dtype_reruns_its_stage(tmp_path):
    folder = finished(tmp_path, "cpu_dtype=bfloat16")
    assert stale(folder, "cpu_dtype=bfloat16", "label.engine.cpu_dtype=float32")[0] == "label"
