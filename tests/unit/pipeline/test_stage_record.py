"""Which changes to a finished stage's settings, inputs and files make it run again, and how they are named."""

import shutil
from pathlib import Path

import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.stage_record import (
    StageRecord,
    check_servers,
    describe_files,
    differences,
    settings_of,
    still_hold,
)
from mshep_rl.runtime.processes import free_port
from tests.helpers import stage_of, unpack_saved
from tests.unit.pipeline.fakes import STAGES, finished, stale, why_again
from tests.unit.scoring.server.fakes import HIGH, LOW, serving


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


def test_an_engine_that_leaves_the_recipes_dtype_reruns_its_stage(tmp_path):
    folder = finished(tmp_path, "cpu_dtype=bfloat16")
    assert stale(folder, "cpu_dtype=bfloat16", "label.engine.cpu_dtype=float32")[0] == "label"


@pytest.mark.parametrize(
    ("name", "override", "reason"),
    [
        ("sft", "sft.lr=0.1", "sft.lr was 0.004, and is 0.1"),
        ("ppo", "ppo.flags.actor.adam.lr=0.1", "ppo.flags.actor.adam.lr was 0.0005, and is 0.1"),
        ("sample", "task.step_rule=marker", 'task.step_rule was "line", and is "marker"'),
    ],
)
def test_a_stage_that_reruns_names_the_changed_setting(lab_run, name, override, reason):
    assert why_again(lab_run, name, override) == reason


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
    file = tmp_path / f"{module}.py"
    file.write_text(f"def f({parameters}): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    setting = f"{key}={module}:f"
    root = finished(tmp_path / "run", setting)
    assert stale(root, setting) == []
    file.write_text(file.read_text() + "# Edited.")
    assert stale(root, setting)[0] == first
    assert why_again(root, first, setting) == f"the code of {module}:f has changed"


def test_a_users_file_and_the_run_folder_count_by_content_not_place(tmp_path):
    (tmp_path / "a.jsonl").write_text("1")
    finished(tmp_path / "run", f"task.train={tmp_path}/a.jsonl")
    moved = shutil.copytree(tmp_path / "run", tmp_path / "moved")
    (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == []
    (tmp_path / "b.jsonl").write_text("22")
    assert stale(moved, f"task.train={tmp_path}/b.jsonl") == STAGES


def test_a_given_model_counts_with_the_weights_that_its_file_names(tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    (weights / "model.safetensors").write_text("1")
    (tmp_path / "prm.yaml").write_text("{kind: prm, step_rule: line, encoding: {}, weights: weights}")
    given = f"given.prm={tmp_path}/prm.yaml"
    folder = finished(tmp_path / "run", given)
    assert "ppo" not in stale(folder, given)
    (weights / "model.safetensors").write_text("22")
    assert {"verify", "audit", "ppo"} <= set(stale(folder, given))


def test_a_changed_secret_reruns_nothing_and_none_is_saved(tmp_path):
    keys = (
        "stages.up.type=tests.unit.pipeline.test_stage_record:Upload",
        "stages.up.url=http://me:{}@host/a?token={}&b=1",
    )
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


def test_a_stage_runs_again_when_its_glob_loses_a_file(tmp_path):
    for number in (1, 2):
        write_jsonl(tmp_path / f"train-{number}.jsonl", [{"problem": f"What is {number}?", "answer": number}])

    def data_settings():
        return settings_of(stage_of(load_recipe("lab", [f"task.train='{tmp_path}/*.jsonl'"]), "data"), tmp_path / "run")

    before = data_settings()
    (tmp_path / "train-2.jsonl").rename(tmp_path / "train-2.incomplete")
    assert data_settings() != before


def served_settings(url):
    """Returns the settings of a stage `verify` that reads nothing but the PRM at this URL."""
    stage = stage_of(load_recipe("lab", [f"given.prm={url}", "orm=null"]), "verify")
    return settings_of(stage.model_copy(update={"model": "m", "problems": {}}), Path("run"))


def test_a_served_model_counts_by_its_content_wherever_it_is_served(untrained_reward_models):
    with serving(untrained_reward_models["prm"]) as here, serving(untrained_reward_models["prm"]) as there:
        assert still_hold(served_settings(here), served_settings(there))


def test_a_served_function_counts_by_its_url_too():
    with serving(LOW) as here, serving(LOW) as there:  # It may have loaded another model there.
        assert not still_hold(served_settings(here), served_settings(there))


def test_a_server_that_is_gone_counts_by_its_url_and_cannot_begin_a_stage():
    with serving(LOW) as url, serving(LOW) as elsewhere:
        saved = served_settings(url)
    assert still_hold(saved, served_settings(url)) and not still_hold(saved, served_settings(elsewhere))
    with pytest.raises(ConfigError, match=r"scorers\.prm does not answer"):
        check_servers(served_settings(url))


def test_another_scorer_at_the_same_url_is_a_change_if_the_first_was_recorded():
    port = free_port()
    with serving(LOW, port) as url:
        saved = served_settings(url)
    with serving(HIGH, port):
        now = served_settings(url)
    assert not still_hold(saved, now)
    assert differences(saved, now) == "the scorer served as scorers.prm has changed"
    of_an_earlier_release = {key: value for key, value in saved.items() if "served" not in key}
    assert still_hold(of_an_earlier_release, now)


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
