"""`mshep run` as a user runs it, at a tiny size: interrupted, to its end, and as an ablation's arm."""

import html
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
from typer.testing import Result

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.data.files import follow_jsonl
from tests.full_size import save_tiny_model
from tests.helpers import alive, mshep, wait_until
from tests.live.running import finish_times, mshep_run
from tests.unit.ppo.fakes import sampled_response, save_sample

TINY = "data.validation_problems=4 sft.steps=20 sft.lr=0.03 sample.problems=4 label.n=2 prm.labels=soft prm.lr=0.03"
TINY += " label.strategy=paper jobs=2 ppo.flags.rollout.max_new_tokens=16"
TINY += "".join(f" {stage}.max_new_tokens=16" for stage in ("sample", "label", "verify", "evaluate"))
LIGHT = "ppo.shaping.advantage.estimator=reinforce ppo.shaping.kl.placement=none"  # Two models fewer to start.
PPO = f"{LIGHT} ppo.shaping.terminal.orm_weight=1 ppo.iterations=16"
UPSTREAM = ("data", "sft", "sample", "label", "prm", "orm", "verify")


@pytest.fixture(scope="module")
def recipe(smollm2_tokenizer, tmp_path_factory):
    """The GSM8K recipe, with SmolLM2's tokenizer and chat template on a tiny model, and a few made-up rows."""
    folder = tmp_path_factory.mktemp("inputs")
    save_tiny_model(smollm2_tokenizer, folder / "model")
    for name, numbers in (("train", range(20)), ("test", range(20, 24))):
        rows = [
            {"question": f"Zoë doubles {n}€.", "answer": f"It’s <<{n}*2={n * 2}>>{n * 2}.\n#### {n * 2}"}
            for n in numbers
        ]
        write_jsonl(folder / f"{name}.jsonl", rows)
    return f"smollm2-gsm8k model={folder}/model task.train={folder}/train.jsonl task.test={folder}/test.jsonl {TINY}"


@dataclass
class Interrupted:
    """What was seen of a run that lost its reward server during PPO, and was then stopped by Ctrl-C."""

    out: Path
    status: int
    stderr: str
    commands: list[str]
    addresses: set[str]
    iterations: list[dict]
    results: dict
    finish_times: dict[str, int]


@dataclass
class Finished:
    """The same run, once it was resumed and had ended."""

    out: Path
    stdout: str
    stderr: str
    results: dict


def read_results(out):
    return json.loads((out / "results.json").read_text())


def commands_and_addresses(processes):
    commands, addresses = [], set()
    for process in filter(alive, processes):
        with suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
            addresses.update(end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end)
    return commands, addresses


@pytest.fixture(scope="module")
def interrupted(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "a, b@c"  # OpenRLHF would split this name.
    with mshep_run(f"{recipe} --until verify", out) as run:
        assert run.finish() == 0, run.stderr
    assert finish_times(out).keys() == set(UPSTREAM)

    metrics = out / "ppo.partial" / "metrics.jsonl"
    with mshep_run(f"{recipe} {PPO}", out) as run:
        run.wait_for(metrics)
        servers = [process for process in filter(alive, run.seen) if f"{out}/orm" in process.cmdline()]
        servers[0].kill()
        wait_until(lambda: not run.running() or "is back, after" in run.stderr)
        run.wait_for(out / "ppo.partial/ckpt/checkpoints_ppo_ray/_actor/global_step4/metric.json")
        commands, addresses = commands_and_addresses(run.seen)
        os.killpg(run.process.pid, signal.SIGINT)
        status = run.finish()
    return Interrupted(
        out=out,
        status=status,
        stderr=run.stderr,
        commands=commands,
        addresses=addresses,
        iterations=follow_jsonl(metrics)(),
        results=read_results(out),
        finish_times=finish_times(out),
    )


@pytest.fixture(scope="module")
def finished(recipe, interrupted):
    out = interrupted.out
    with mshep_run(f"{recipe} {PPO}", out) as run:
        assert run.finish() == 0, run.stderr
    return Finished(out=out, stdout=run.stdout, stderr=run.stderr, results=read_results(out))


def test_ppo_outlives_its_reward_server(interrupted):
    assert "It is starting again" in interrupted.stderr and "is back, after" in interrupted.stderr


def test_ctrl_c_ends_the_run_with_no_traceback_and_no_results_of_ppo(interrupted):
    assert interrupted.status == 130 and "Traceback" not in interrupted.stderr
    assert "ppo" not in interrupted.results


def test_ppo_stays_on_loopback(interrupted):
    commands, addresses = interrupted.commands, interrupted.addresses
    for name in ("raylet", "PolicyModelActor", "mshep_rl serve"):
        assert any(name in command for command in commands), name
    assert not any("dashboard.py" in command for command in commands)  # It asks cloud metadata addresses.
    assert addresses
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses


def test_an_iterations_metrics_agree_with_openrlhfs(interrupted):
    row = interrupted.iterations[0]
    assert row["mshep/orm_reward"] == pytest.approx(row["mshep/orm_score"])
    assert row["return"] == pytest.approx(row["mshep/reward"], abs=1e-4)
    assert not row.keys() & {"kl", "mshep/kl_reward"}  # With no reference model, it was not measured.


def test_the_run_resumes_from_its_finished_stages_and_its_checkpoint(interrupted, finished):
    assert finish_times(finished.out).items() > interrupted.finish_times.items()
    rows = follow_jsonl(finished.out / "ppo" / "metrics.jsonl")()
    assert rows[:4] == interrupted.iterations[:4] and [row["iteration"] for row in rows] == list(range(1, 17))


def test_inspect_has_each_iteration_of_the_resumed_run_and_the_stage_does_not_depend_on_them(finished, monkeypatch):
    monkeypatch.chdir(finished.out)
    for row in follow_jsonl(finished.out / "ppo/metrics.jsonl")():
        shown = mshep(f"inspect . --iteration {row['iteration']} --json")
        responses = json.loads(shown.stdout)["responses"]
        rewards = [sum(response["rewards"]) for response in responses]
        assert sum(rewards) / len(rewards) == pytest.approx(row["mshep/reward"], abs=1e-4)
        assert {(response["kl"], response["values"]) for response in responses} == {(None, None)}
    assert "batch-samples" not in (finished.out / "ppo/stage.json").read_text()
    assert not (finished.out / "ppo" / "ckpt").exists()


def test_the_command_prints_its_table_and_the_recipes_note(finished):
    assert "CPU adapter is on" in finished.stderr
    assert "Step-PPO, greedy" in finished.stdout
    assert "not that accuracy rises" in finished.stdout


def test_a_resumed_run_prints_its_table_and_each_warning_of_its_old_and_new_stages_once(finished):
    printed = finished.stdout + finished.stderr
    warnings = [warning.split(": ", 1) for warning in finished.results["warnings"]]
    assert {"label", "ppo"} <= {stage for stage, _ in warnings}
    assert [printed.count(text) for _, text in warnings] == [1] * len(warnings)
    assert printed.count("Step-PPO, greedy") == 1 and "Read the warnings of " in finished.stdout


def test_the_results_are_those_of_the_stages_files(finished):
    out, results = finished.out, finished.results
    answers = read_solutions(out / "evaluate" / "step_ppo_test.jsonl")
    assert results["greedy"]["step_ppo"] == sum(row.correct for row in answers) / 4
    assert results["verification"].keys() >= {"n", "self_consistency", "orm", "prm", "pass_at_n"}
    labelled = read_solutions(out / "label" / "labels.jsonl")
    assert results["labeling"]["paper_completions"] == 2 * sum(len(row.steps[:-1]) for row in labelled)
    assert (results["ppo"]["iterations"], results["ppo"]["rollouts"]) == (16, 128)
    assert results["ppo"]["steps_paid"] > 0 and results["ppo"]["weight_change"] > 0
    assert any("labels are bad, because" in warning for warning in results["warnings"])


def test_ppos_prompts_have_the_chat_template(finished):
    prompt = json.loads((finished.out / "ppo" / "prompts.jsonl").read_text().splitlines()[0])
    assert prompt["prompt"].endswith(f"user\n{prompt['problem']}<|im_end|>\n<|im_start|>assistant\n")


def test_a_finished_run_has_nothing_to_do(recipe, finished):
    before = finish_times(finished.out)
    with mshep_run(f"{recipe} {PPO} --json", finished.out) as again:
        assert again.finish() == 0
    assert (json.loads(again.stdout), finish_times(finished.out)) == (finished.results, before)


@dataclass
class Ablated:
    command: str
    """The command, without its --out."""
    root: Path
    result: Result


@pytest.fixture(scope="module")
def ablated(recipe, finished, tmp_path_factory):
    """An ablation whose first arm is the finished run. RFT fails, since a model this small is never right."""
    folder = tmp_path_factory.mktemp("ablation")
    name, *overrides = f"{recipe} {PPO}".split()
    arms = {"ppo": {}, "rft": {"method": "rft"}, "sft": {"method": "sft"}}
    (folder / "mine.yaml").write_text(json.dumps({"recipe": name, "seeds": [0], "arms": arms}))
    root = folder / "arms"
    shutil.copytree(finished.out, root / "ppo" / "seed-0")
    (root / "ablation.yaml").touch()
    command = f"ablate {folder}/mine.yaml {' '.join(overrides)} --json"
    return Ablated(command, root, mshep(f"{command} --out {root}"))


def test_an_ablation_records_a_failed_arm_without_losing_the_others(ablated):
    assert ablated.result.exit_code == 1 and "these arms failed" in ablated.result.stderr
    arms = json.loads(ablated.result.stdout)["arms"]
    assert {name: arm["greedy"] for name, arm in arms.items()} == {"ppo": [0], "rft": [None], "sft": [0]}
    assert "RFT has nothing to train on" in arms["rft"]["failed"]["0"]
    assert "rft/seed-0 failed" in (ablated.root / "report.html").read_text()


def test_an_ablations_arms_share_their_stages(ablated):
    root = ablated.root
    assert (root / "sft/seed-0/prm/model.safetensors").samefile(root / "ppo/seed-0/prm/model.safetensors")
    assert [path.name for path in (root / "sft/seed-0/logs").iterdir()] == ["evaluate.log"]
    assert (root / "report.html").read_text().count("seed-0 of ppo, sft") == 2


def test_another_ablation_may_reuse_those_stages(ablated, tmp_path):
    dry_run = f"{ablated.command} --out {tmp_path}/new --dry-run --reuse"
    left = json.loads(mshep(f"{dry_run} {ablated.root}").stdout)
    assert left == {"ppo": "done", "rft": "rollouts rft evaluate", "sft": "done"}
    assert "not the folder of a run" in mshep(f"{dry_run} {tmp_path}/nowhere").stderr


def test_in_a_browser_the_report_shows_its_parts_and_model_text_stays_text(finished, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    folder = shutil.copytree(finished.out, tmp_path / "run")
    hostile = "</td><script>document.title='run'</script><b id=x>"
    rows = follow_jsonl(folder / "ppo/samples.jsonl")()
    rows[-1] |= {"problem": hostile, "answer": hostile, "steps": [hostile] * len(rows[-1]["steps"])}
    write_jsonl(folder / "ppo/samples.jsonl", [rows[0] | {"problem": "of iteration 1"}, rows[-1]])
    in_tokens = "\"><script>document.title='run'</script>\x1b[2J"
    response = sampled_response(1, 0, 1, tokens=[in_tokens] * 4, problem=hostile, answer=hostile)
    save_sample(folder / "ppo", rows[-1]["iteration"], [response])
    assert mshep(f"report {folder}").exit_code == 0
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    page = subprocess.check_output([*command, (folder / "report.html").as_uri()], text=True, timeout=120)
    assert page.count('src="data:image/svg+xml') == page.count("<img") == 3 and "background: hsl(" in page
    elements = re.sub(r' title="[^"]*"', "", page)  # A browser may leave `<` as it is in an attribute.
    assert html.escape(hostile, quote=False) in page and "<script" not in elements and "<b " not in elements
    assert page.count(f">{html.escape(in_tokens[:-4], quote=False)}\\x1b[2J</span>") == 4
    assert all(title in page for title in ("Step-PPO, greedy", "steps labelled", "step_rule: line"))
    assert "of iteration 1" not in page


def test_with_no_hub_a_dry_run_warns_and_prints_the_commands_but_a_run_stops(tmp_path):
    command = [sys.executable, "-m", "mshep_rl", "run", "mistral-7b-gsm8k", "--until=sft", "--out", tmp_path / "run"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    dry, real = (
        subprocess.run(command + more, env=offline, capture_output=True, text=True) for more in (["--dry-run"], [])
    )
    assert (dry.returncode, dry.stderr.count("Not checked"), real.returncode) == (0, 2, 1)
    assert "# sft: to run\npython -m torch.distributed.run --nproc-per-node 8 " in dry.stdout
