import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mshep_rl.cli import COMMANDS, console
from mshep_rl.data import read_solutions
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline import runner
from mshep_rl.runtime import cluster, progress
from tests.helpers import mshep


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("labb", "labb: no such file, and no such name in recipes/ (which has lab, lab-long, "),
        ("lab sft.stpes=1", "unknown key sft.stpes (did you mean sft.steps?)"),
        ("lab prn.lr=1", "unknown key prn.lr (did you mean prm.lr?)"),
        ("lab ppo.shaping.terminal.outcom_weight=1", "unknown key ppo.shaping.terminal.outcom_weight"),
        ("lab ppo.flags.actor.adam.rl=1", "unknown key ppo.flags.actor.adam.rl (did you mean actor.adam.lr?)"),
        ("lab ppo.flags.actor.adam.lr=fast", "--actor.adam.lr: invalid float value"),
        ("lab ppo.flags.data.max_samples=1", "ppo.flags.data.max_samples cannot be set"),
        ("lab ppo.flags.algo.dynamic_filtering_enable=true", "--algo.dynamic_filtering_range would drop every group"),
        ("lab sft.lr=-1", "sft.lr: Input should be greater than 0"),
        ("lab sft.steps=true", "sft: steps cannot be true or false"),
        ("lab ppo.flags.rollout.micro_batch_size=0", "--rollout.micro_batch_size must be more than 0"),
        ("lab ppo.flags.eval.dataset=missing.jsonl", "ppo.flags.eval.dataset cannot be set"),
        ("lab ppo.flags.actor.adam.lr=", "for no value, write null"),
        ("lab sft.epochs=3", "sft: epochs and steps are both set"),
        ("lab verify.max_new_tokens=512", "verify.max_new_tokens=512 leaves no room"),
        ("lab task.train=lab:long:test verify.max_new_tokens=400", "in the model's 400 tokens"),
        ("lab task.answer_form=boxed", "task.answer_form=boxed"),
        ("lab model=.", ".: its tokenizer did not load"),
        ("lab seed", "KEY=VALUE"),
        ("lab seed.x=1", "seed has no keys"),
        ("lab task.test=missing.jsonl", "task.test: no such file: missing.jsonl"),
        ("lab task.test=lab:tset", "lab:tset"),
        ("lab task=missing.yaml", "missing.yaml: no such file"),
        ("lab model=./missing/model", "./missing/model: no such model folder"),
        ("lab task.chat=true", "has no chat template"),
        ("lab prm.encoding.tag=ки", "prm.encoding.tag"),
        ("lab prm.labels=soft", "needs label.strategy=paper"),
        ("lab orm=null ppo.shaping=orm", "needs the keys of `orm`, or given.orm"),
        ("lab prm=null", "needs the keys of `prm`, or given.prm"),
        ("lab sft=null", "the lab's model is untrained"),
        ("lab rounds=2 method=sft", "rounds needs a method"),
        ("lab label.method=outcom", "did you mean outcome?"),
        ("lab task.checker=nowhere:check", "nowhere:check cannot be imported"),
        ("lab task.checker=tests.user_code:by_sentence", "cannot be called as f(problem, response)"),
        ("lab task.step_rule=nowhere:split", "nowhere:split cannot be imported"),
        ("lab given.prm=tests.user_code:by_sentence", "cannot be called as f(problem, steps)"),
        ("lab ppo.shaping.advantage.estimator=grpo", "unknown name grpo"),
        ("lab stages.mine.type=tests.user_code:by_sentence", "must be the module:Class of a mshep_rl.Stage"),
        ("lab stages.mine.type=tests.user_code:CountWords stages.mine.answers=rft/x", "needs the stage rft"),
        ("lab given.orm=math-shepherd-mistral-7b-prm", "of the kind prm, where orm is needed"),
        ("lab given.labels=missing.jsonl", "given.labels: no such file"),
        ("lab ppo.gpu_flags.rollout.batch_size=8", "use ppo.flags"),
        ("lab ppo.flags.rollout.max_new_tokens=null", "rollout.max_new_tokens: Field required"),
        ("lab --until prn", "--until prn: the stages are data, sft"),
    ],
)
def test_a_bad_run_is_refused_by_name_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(runner, "supervised", lambda *_, **__: pytest.fail("a stage started"))
    result = mshep(f"run {arguments} --out {tmp_path}/run")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_dry_run_lists_the_stages_and_writes_nothing(tmp_path):
    result = mshep(f"run lab --until sft --dry-run --json --out {tmp_path}/run")
    commands = {name: [f"python -m mshep_rl.pipeline.worker {tmp_path}/run {name}"] for name in ("data", "sft")}
    sizes = {"data": {"problems": 25_000}, "sft": {"problems": 24_000, "updates": 1500}}
    printed = json.loads(result.stdout)
    assert list(printed.pop("estimates")["sft"]) == ["gpu_memory_gib", "host_memory_gib", "disk_gib"]
    assert printed == {
        "data": "to run",
        "sft": "to run",
        "commands": commands,
        "sizes": sizes,
        "reasons": {},
    }
    assert not (tmp_path / "run").exists()


def test_a_dry_run_gives_each_stages_size(tmp_path):
    sizes = json.loads(mshep(f"run lab data.train_problems=3000 --dry-run --json --out {tmp_path}/run").stdout)["sizes"]
    assert sizes["sample"] == {"problems": 3000, "completions": 12_000}
    assert sizes["label"]["completions"] == pytest.approx(2000 * 4 * 5.5 * 8, rel=0.05)
    assert sizes["ppo"] == {"problems": 2560, "completions": 2560, "updates": 160}
    assert sizes["verify"] == {"problems": 1000, "completions": 16_000}


def test_a_rows_escape_codes_never_reach_the_terminal(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "p", "answer": 1}\n' + json.dumps({"\x1b]0;x\x07": 1}))
    for flags in ("", "--skip-bad-rows"):
        said = mshep(f"convert {tmp_path}/in.jsonl {tmp_path}/out.jsonl {flags}").stderr
        assert "\\x1b]0;x\\x07" in said and "\x1b" not in said


def test_evaluate_takes_stop_texts(lab_model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "Start 1 ?", "answer": 1}')
    line = f"evaluate {lab_model} {tmp_path}/in.jsonl max_new_tokens=8 --task lab --out {tmp_path}/out.jsonl"
    mshep(line)
    (whole,) = read_solutions(tmp_path / "out.jsonl")
    mshep(f"{line} stop=[{json.dumps(whole.text.split()[-1])}]")
    (stopped,) = read_solutions(tmp_path / "out.jsonl")
    assert whole.cut_off and not stopped.cut_off and whole.text.startswith(stopped.text)


def test_workers_in_a_process_that_has_imported_ray_get_a_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "users_cluster_exists", lambda: False)
    monkeypatch.setattr(cluster.util, "find_spec", lambda _: True)
    monkeypatch.setattr(cluster, "_start", lambda *_: pytest.fail("a cluster was started"))
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="already imported Ray"), cluster.ray_session("--workers", {}, cpus=1):
        pytest.fail("it went on")


def test_the_stages_chain_on_files(lab_model, tmp_path):
    short = "max_new_tokens=24 --task lab --json"
    mshep(f"sample {lab_model} lab:validation problems=10 n=4 {short} --out {tmp_path}/s.jsonl")
    ledger = mshep(f"label {lab_model} {tmp_path}/s.jsonl n=2 strategy=paper {short} --out {tmp_path}/l.jsonl")
    encoding = r'encoding.tag="\n" encoding.separator=""'
    mshep(f"train-rm {lab_model} {tmp_path}/l.jsonl steps=3 lr=0.01 {encoding} --task lab --out {tmp_path}/prm")
    mshep(f"score {tmp_path}/prm {tmp_path}/l.jsonl --out {tmp_path}/scored.jsonl")

    rows = read_solutions(tmp_path / "scored.jsonl")
    assert json.loads(ledger.stdout)["completions"] == sum(sum(row.rollouts) for row in rows) > 0
    # An untrained model is never right, so every label is bad, and the PRM learns that.
    assert "step labels are bad" in ledger.stderr
    assert max(score for row in rows for score in row.step_scores) < 0.5
    keys = ("pass_at_1", "self_consistency", "best_of_n", "weighted_vote", "pass_at_n")
    assert json.loads(mshep(f"verify {tmp_path}/scored.jsonl --json").stdout).items() > dict.fromkeys(keys, 0).items()
    assert json.loads(mshep(f"evaluate {lab_model} lab:validation {short}").stdout)["problems"] == 500


@pytest.mark.parametrize(
    ("seconds", "done", "shown"),
    [(30, 250, "250/1000, 0:01:30 left"), (30, 5, "5/1000"), (90, 1, "1/1000"), (90, 5, "5/1000, 4:58:30 left")],
)
def test_a_plain_log_shows_the_time_left_once_there_is_a_rate_to_go_by(capsys, monkeypatch, seconds, done, shown):
    clock = [0]
    monkeypatch.setattr("mshep_rl.runtime.progress.monotonic", lambda: clock[0])
    with console.reported():
        advance = progress.counter("[bold]rows", 1000)
        clock[0] = seconds
        advance(done)
    assert capsys.readouterr().err == f"[bold]rows {shown}\n"


def test_a_narrow_terminal_folds_a_long_cell_and_cuts_none(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    console.print_table(("arm", "%"), [("q" * 40, "7" * 40)])
    shown = capsys.readouterr().out
    assert (shown.count("q"), shown.count("7")) == (40, 40)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"Example: mshep {command}" in mshep(f"{command} --help").stdout


def test_the_reference_names_every_command():
    page = (Path(__file__).parents[3] / "docs/reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`mshep ([a-z-]+)", page)) == set(COMMANDS)


def loaded_by(lines):
    calls = "".join(f"app({line.split()}, standalone_mode=False); " for line in lines)
    code = f"import sys; from mshep_rl.cli import app; {calls}print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())


def test_the_list_of_commands_loads_none_of_them():
    assert {name for name in loaded_by(["--help"]) if name.startswith("mshep_rl.cli")} == {"mshep_rl.cli"}


def test_no_commands_help_loads_torch_or_ray():
    loaded = loaded_by([f"{command} --help" for command in COMMANDS])
    assert {"mshep_rl.cli.training", "torch", "ray", "transformers"} & loaded == {"mshep_rl.cli.training"}
