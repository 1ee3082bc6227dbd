"""Every secret here is made up, and starts with MADEUP."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import mshep_rl
from mshep_rl import config
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Stage
from mshep_rl.ppo.openrlhf.arguments import hide_secrets
from mshep_rl.runtime import credentials
from tests.helpers import mshep, stage_of, unpack_saved

SAVED_RUN = Path("arms/step/seed-0")


@pytest.fixture(autouse=True)
def in_a_new_process(monkeypatch, tmp_path):
    monkeypatch.setattr(credentials, "_known", set())
    monkeypatch.chdir(tmp_path)


def files_with_a_secret(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and b"MADEUP" in path.read_bytes()]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:MADEUP@host:80/a, or", "at http://***@host:80/a, or"),
        ("https://MADEUP@host", "https://***@host"),
        ("http://a:1,http://me:MAD/E@UP@b/c", "http://a:1,http://***@b/c"),
        ("https://host/a?n=1&access_token=MADEUP&sig=MADEUP", "https://host/a?n=1&access_token=***&sig=***"),
        ("--logger.wandb.key MADEUP --x=1", "--logger.wandb.key *** --x=1"),
        ("'--logger.wandb.key=MADEUP'", "'--logger.wandb.key=***'"),
        ("{'hf_token': 'MADE UP', 'eos_token': '</s>'}", "{'hf_token': '***', 'eos_token': '</s>'}"),
        ("engine.vllm={hf_token: MADEUP}", "engine.vllm={hf_token: ***}"),
    ],
)
def test_a_text_loses_its_secrets(text, shown):
    assert credentials.redact(text) == shown


def test_a_setting_that_only_looks_like_a_secret_stays():
    settings = {
        "flags": {"data": {"input_key": "question1"}, "ckpt": {"best_metric_key": "eval_pass1"}},
        "engine": {"key_variable": "OPENAI_API_KEY", "url": "http://host:8000/a@b?n=1", "vllm": {"hf_token": True}},
        "transforms": [{"token": "Therefore"}, {"stop_token": "<|im_end|>"}, {"eos_token": 151645}],
        "tests": {"secret": "exam.jsonl"},
        "mine": {"step_token": "step_end", "stop_token": "END_STEP", "url": "http://host/a?sort_key=a&key=train"},
    }
    assert credentials.hidden(settings) == credentials.without_secrets(settings) == settings


def test_a_text_that_only_looks_like_a_secret_stays():
    text = "engine.vllm.hf_token: Input should be a string; max_tokens=12345678, token=5, me@host"
    text += "; --logger.wandb.key is required"
    assert credentials.redact(text) == text


@pytest.mark.parametrize("name", ["openai_key", "key", "token", "X-Auth"])
@pytest.mark.parametrize("value", ["sk-MADEUP-abc", "hf_MADEUPabc", "MADEUP0123456789abcdef"])
def test_a_value_that_looks_like_a_credential_is_hidden_under_a_name_that_may_be_one(name, value):
    assert credentials.hidden({name: value, "url": f"http://host?key={value}"}) == {
        name: "***",
        "url": "http://host?key=***",
    }


def test_a_password_that_is_a_plain_word_does_not_rewrite_results(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "validation")
    assert credentials.redacted({"file": "data/validation.jsonl"}) == {"file": "data/validation.jsonl"}


def test_a_text_inside_a_tuple_loses_its_secrets():
    event = {"progress": ("asking http://me:MADEUP@host", 1, 2)}
    assert credentials.redacted(event) == {"progress": ["asking http://***@host", 1, 2]}


def test_settings_print_no_secret_that_is_inside_a_tuple():
    class Servers(config.Config):
        urls: tuple[str, ...]

    assert repr(Servers(urls=["http://me:MADEUP@host"])) == "Servers(urls=('http://***@host',))"


def test_a_child_process_gets_back_what_a_file_and_a_command_line_hide(monkeypatch, tmp_path):
    section = {"transforms": [{"api_key": "MADEUP1"}, {"api_key": "MADEUP2"}]}
    url = "http://me:MADEUP3@host"
    recipe = {"given": {"prm": url}, "ppo": {"shaping": section, "flags": {"logger": {"wandb": {"key": "MADEUP4"}}}}}
    arguments = [f"--mshep.prm={url}", "--logger.wandb.key=MADEUP4", "--ds.zero_stage=2", "--flag"]
    config.save(recipe, tmp_path / "recipe.yaml")
    config.save(section, tmp_path / "shaping.yaml")
    hidden = credentials.hidden_arguments(arguments)
    assert not files_with_a_secret(tmp_path) and "MADEUP" not in str(hidden)
    assert config.read_yaml(tmp_path / "recipe.yaml")["given"] == {"prm": "http://host"}
    monkeypatch.setenv(*credentials.handed_on(recipe).popitem())
    assert [config.read_yaml(tmp_path / name) for name in ("recipe.yaml", "shaping.yaml")] == [recipe, section]
    assert credentials.restored_arguments(hidden) == arguments


def test_openrlhfs_arguments_work_but_print_no_secret():
    wandb, reward = SimpleNamespace(key="MADEUP", org="us"), SimpleNamespace(remote_url=["http://me:MADEUP@host"])
    args = SimpleNamespace(logger=SimpleNamespace(wandb=wandb), reward=reward)
    hide_secrets(args)
    sent = pickle.loads(pickle.dumps(args))
    assert "MADEUP" not in str(sent) and "org='us'" in str(sent)
    assert (sent.logger.wandb.key, sent.reward.remote_url) == ("MADEUP", ["http://me:MADEUP@host"])


def test_a_recipe_prints_no_secret():
    keys = ["given.prm=http://me:MADEUP@host", "engine.vllm.hf_token=MADEUP", "ppo.flags.logger.wandb.key=MADEUP"]
    assert "MADEUP" not in repr(load_recipe("lab", keys))


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("run lab engine.vllm.hf_token=[a,MADEUP --out r", "", "not valid YAML"),
        ("run mine.yaml --out r", "engine:\n  vllm:\n    hf_token: MADEUP: x", "line 3"),
        ("run mine.yaml --out r", "hf_token: MADEUP1\nhf_token: MADEUP2", 'duplicate key "hf_token"'),
        ("report a http://me:MADEUP@host", "", "extra argument"),
        ("convert https://host/a.jsonl?token=MADEUP b.jsonl", "", "a.jsonl"),
    ],
)
def test_an_error_shows_no_secret(command, text, cause):
    Path("mine.yaml").write_text(text)
    said = mshep(command).stderr
    assert cause in said and "MADEUP" not in said


def test_a_traceback_shows_no_secret_and_no_escape_code():
    code = (
        "from mshep_rl.cli.console import reported\n"
        "with reported(): raise KeyError('http://me:MADE' + 'UP@host') from ValueError(chr(27) + '[2J')"
    )
    Path("crash.py").write_text(code)
    said = subprocess.run([sys.executable, "crash.py"], capture_output=True, text=True).stderr
    assert "KeyError" in said and "MADEUP" not in said and "\x1b" not in said


class Careless(Stage):
    api_key: str

    def run(self, job):
        print("logging in with", self.api_key, "\x1b[2J")
        return {"reversed": self.api_key[::-1], "echo": f"sent {self.api_key}"}


@pytest.fixture
def saved_run():
    unpack_saved(1, ".")
    return SAVED_RUN


@pytest.fixture(scope="module")
def careless_run(tmp_path_factory):
    """The `folder` in which a saved run has been given the stage `Careless`, and the `output` of that command."""
    folder = tmp_path_factory.mktemp("careless")
    unpack_saved(1, folder)
    (folder / "mine.yaml").write_text(
        f'extends: {SAVED_RUN}/config.yaml\nnote: "a\\e[2Jb"\n'
        f"stages: {{mine: {{type: '{__name__}:Careless', api_key: MADEUP-123}}}}"
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(credentials, "_known", set())
        monkeypatch.chdir(folder)
        return SimpleNamespace(folder=folder, output=mshep(f"run mine.yaml --out {SAVED_RUN}").output)


def test_a_stage_gets_its_secret_and_the_run_keeps_and_shows_none(careless_run):
    saved_run = careless_run.folder / SAVED_RUN
    assert mshep_rl.load_run(saved_run).stages == {"mine": {"reversed": "321-PUEDAM", "echo": "sent ***"}}
    assert files_with_a_secret(saved_run) == []
    shown = careless_run.output + (saved_run / "logs/mine.log").read_text() + (saved_run / "report.html").read_text()
    assert "logging in with ***" in shown and "MADEUP" not in shown and "\x1b" not in shown


def test_a_saved_recipe_needs_a_secret_again_only_for_a_stage_that_must_run(careless_run):
    shutil.copytree(careless_run.folder, ".", symlinks=True, dirs_exist_ok=True)
    again = f"run {SAVED_RUN}/config.yaml --out {SAVED_RUN}"
    assert json.loads(mshep(f"{again} --dry-run --json").stdout)["mine"] == "done"
    (SAVED_RUN / "mine/stage.json").unlink()
    assert "give stages.mine.api_key again" in mshep(again).stderr


def test_a_stage_that_is_taken_from_an_earlier_releases_folder_leaves_its_secrets_there(saved_run):
    saved = saved_run / "data/recipe.yaml"
    saved.write_text(saved.read_text().replace("vllm: {}", "vllm: {hf_token: MADEUP}"))
    folder = RunFolder("new", load_recipe("recipe.yaml"))
    data = stage_of(folder.recipe, "data")
    assert folder.reuse(data, [saved_run]) and folder.current([data])
    assert files_with_a_secret("new") == [] and files_with_a_secret(saved_run) == [saved]


def test_a_dry_run_shows_no_secret(saved_run):
    for flags in ("", "--json"):
        shown = mshep(f"run recipe.yaml ppo.flags.logger.wandb.key=MADEUP --out {saved_run} --dry-run {flags}").output
        assert "logger.wandb.key=***" in shown and "MADEUP" not in shown


def test_an_earlier_releases_folder_gives_a_report_and_results_with_no_secret(saved_run):
    def replace(file, old, new):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    replace(saved_run / "config.yaml", "vllm: {}", "vllm: {hf_token: MADEUP-123}")
    replace(Path("arms/ablation.yaml"), "shared: {}", "shared: {ppo.flags.logger.wandb.key: MADEUP}")
    replace(saved_run / "results.json", '"warnings": [', '"warnings": ["MADEUP-123 failed at http://me:MADEUP@host",')
    for file in ("results.json", "ppo/stage.json"):
        replace(saved_run / file, "--mshep.env", "--logger.wandb.key=MADEUP --mshep.env")
    for folder in (saved_run, Path("arms")):
        assert mshep(f"report {folder}").exit_code == 0
        page = (folder / "report.html").read_text()
        assert "hf_token" in page and "*** failed" in page and "MADEUP" not in page
    assert "MADEUP" not in mshep_rl.load_run(saved_run).ppo.command
    mshep_rl.run("recipe.yaml", saved_run)
    assert files_with_a_secret(saved_run) == [saved_run / "ppo/stage.json"]
