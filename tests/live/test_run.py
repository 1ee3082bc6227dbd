"""`mshep run` as a user runs it, at a tiny size: interrupted, to its end, and as an ablation's arm."""

import html
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import psutil
import pytest

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.runtime.processes import kill
from tests.full_size import save_tiny_model
from tests.helpers import alive, mshep, wait_until

TINY = "data.validation_problems=4 sft.steps=20 sft.lr=0.03 sample.problems=4 label.n=2 prm.labels=soft prm.lr=0.03"
TINY += " label.strategy=paper jobs=2 ppo.flags.rollout.max_new_tokens=16"
TINY += "".join(f" {stage}.max_new_tokens=16" for stage in ("sample", "label", "verify", "evaluate"))
LIGHT = "ppo.shaping.advantage.estimator=reinforce ppo.shaping.kl.placement=none"  # Two models fewer to start.
PPO = f"{LIGHT} ppo.shaping.terminal.orm_weight=1 ppo.iterations=16"
UPSTREAM = ("data", "sft", "sample", "label", "prm", "orm", "verify")


class Run:
    """A running command, and every process that it has been seen to start."""

    def __init__(self, process, logs):
        self.process, self.seen, self._logs = process, set(), logs

    def running(self):
        with suppress(psutil.NoSuchProcess):
            self.seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.poll() is None

    def wait_for(self, path):
        wait_until(lambda: not self.running() or path.exists(), 600)
        assert self.running(), self.stderr

    def finish(self):
        """The exit status, once nothing of the run is left."""
        wait_until(lambda: not self.running(), 600)
        assert [process for process in self.seen if alive(process)] == []
        return self.process.returncode

    stdout = property(lambda self: (self._logs / "stdout").read_text())
    stderr = property(lambda self: (self._logs / "stderr").read_text())


@contextmanager
def mshep_run(line, out):
    command = [sys.executable, "-m", "mshep_rl", "run", *line.split(), "--out", out]
    with (out.parent / "stdout").open("w") as stdout, (out.parent / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            command, stdout=stdout, stderr=stderr, start_new_session=True, preexec_fn=hear_sigint
        )
    run = Run(process, out.parent)
    try:
        yield run
    finally:
        process.kill()
        process.wait()
        kill(list(run.seen))


def hear_sigint():
    """As in a terminal, even if a shell started the tests in the background and so with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def finish_times(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/stage.json")}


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


@pytest.fixture(scope="module")
def out(recipe, tmp_path_factory):
    """A run that has stopped before PPO, in a folder whose name OpenRLHF would split."""
    out = tmp_path_factory.mktemp("run") / "a, b@c"
    with mshep_run(f"{recipe} --until verify", out) as run:
        assert run.finish() == 0, run.stderr
    assert finish_times(out).keys() == set(UPSTREAM)
    return out


def test_ppo_stays_on_loopback_outlives_its_reward_server_and_ctrl_c_leaves_no_process(recipe, out):
    metrics = out / "ppo.partial" / "metrics.jsonl"
    with mshep_run(f"{recipe} {PPO}", out) as run:
        run.wait_for(metrics)
        servers = [process for process in filter(alive, run.seen) if f"{out}/orm" in process.cmdline()]
        servers[0].kill()
        wait_until(lambda: not run.running() or "is back, after" in run.stderr)
        run.wait_for(out / "ppo.partial/ckpt/checkpoints_ppo_ray/_actor/global_step4/metric.json")
        assert "It is starting again" in run.stderr
        commands, addresses = [], set()
        for process in filter(alive, run.seen):
            with suppress(psutil.NoSuchProcess):
                commands.append(" ".join(process.cmdline()))
                addresses.update(
                    end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end
                )
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.finish() == 130
    for name in ("raylet", "PolicyModelActor", "mshep_rl serve"):
        assert any(name in command for command in commands), name
    assert not any("dashboard.py" in command for command in commands)  # It asks cloud metadata addresses.
    assert addresses
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert "Traceback" not in run.stderr
    row = follow_jsonl(metrics)()[0]
    assert row["mshep/orm_reward"] == pytest.approx(row["mshep/orm_score"])
    assert row["return"] == pytest.approx(row["mshep/reward"], abs=1e-4)
    assert not row.keys() & {"kl", "mshep/kl_reward"}  # With no reference model, it was not measured.
    assert "ppo" not in json.loads((out / "results.json").read_text())


def test_the_run_resumes_to_its_end_and_then_has_nothing_to_do(recipe, out):
    before, begun = finish_times(out), follow_jsonl(out / "ppo.partial" / "metrics.jsonl")()
    with mshep_run(f"{recipe} {PPO}", out) as run:
        assert run.finish() == 0, run.stderr
    after, results = finish_times(out), json.loads((out / "results.json").read_text())
    assert after.items() > before.items()
    assert "CPU adapter is on" in run.stderr
    assert "Step-PPO, greedy" in run.stdout

    answers = read_solutions(out / "evaluate" / "step_ppo_test.jsonl")
    assert results["greedy"]["step_ppo"] == sum(row.correct for row in answers) / 4
    assert results["verification"].keys() >= {"n", "self_consistency", "orm", "prm", "pass_at_n"}
    labelled = read_solutions(out / "label" / "labels.jsonl")
    assert results["labeling"]["paper_completions"] == 2 * sum(len(row.steps[:-1]) for row in labelled)
    assert (results["ppo"]["iterations"], results["ppo"]["rollouts"]) == (16, 128)
    rows = follow_jsonl(out / "ppo" / "metrics.jsonl")()
    assert rows[:4] == begun[:4] and [row["iteration"] for row in rows] == list(range(1, 17))
    assert not (out / "ppo" / "ckpt").exists()
    assert results["ppo"]["steps_paid"] > 0 and results["ppo"]["weight_change"] > 0
    assert any("labels are bad, because" in warning for warning in results["warnings"])
    assert "not that accuracy rises" in run.stdout
    prompt = json.loads((out / "ppo" / "prompts.jsonl").read_text().splitlines()[0])
    assert prompt["prompt"].endswith(f"user\n{prompt['problem']}<|im_end|>\n<|im_start|>assistant\n")

    with mshep_run(f"{recipe} {PPO} --json", out) as again:
        assert again.finish() == 0
    assert (json.loads(again.stdout), finish_times(out)) == (results, after)


def test_an_ablation_shares_stages_and_records_a_failed_arm_without_losing_the_others(recipe, out, tmp_path):
    """Its first arm is the run that has just ended. RFT fails, since a model this small is never right."""
    name, *overrides = f"{recipe} {PPO}".split()
    arms = {"ppo": {}, "rft": {"method": "rft"}, "sft": {"method": "sft"}}
    (tmp_path / "mine.yaml").write_text(json.dumps({"recipe": name, "seeds": [0], "arms": arms}))
    shutil.copytree(out, (root := tmp_path / "ablation") / "ppo" / "seed-0")
    (root / "ablation.yaml").touch()
    result = mshep(f"ablate {tmp_path}/mine.yaml {' '.join(overrides)} --out {root} --json")
    assert result.exit_code == 1 and "these arms failed" in result.stderr
    found = json.loads(result.stdout)["arms"]
    assert [found[arm]["greedy"] for arm in arms] == [[0], [None], [0]]
    assert "RFT has nothing to train on" in found["rft"]["failed"]["0"]
    assert (root / "sft/seed-0/prm/model.safetensors").samefile(root / "ppo/seed-0/prm/model.safetensors")
    assert [path.name for path in (root / "sft/seed-0/logs").iterdir()] == ["evaluate.log"]
    page = (root / "report.html").read_text()
    assert "rft/seed-0 failed" in page and page.count("seed-0 of ppo, sft") == 2

    left = "rollouts rft evaluate"
    dry = f"ablate {tmp_path}/mine.yaml {' '.join(overrides)} --out {tmp_path}/new --dry-run --json --reuse"
    assert json.loads(mshep(f"{dry} {root}").stdout) == {"ppo": "done", "rft": left, "sft": "done"}
    assert "not the folder of a run" in mshep(f"{dry} {tmp_path}/nowhere").stderr


def test_in_a_browser_the_report_shows_its_parts_and_model_text_stays_text(out, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    folder, hostile = shutil.copytree(out, tmp_path / "run"), "</td><script>document.title='run'</script><b id=x>"
    rows = follow_jsonl(folder / "ppo/samples.jsonl")()
    rows[-1] |= {"problem": hostile, "answer": hostile, "steps": [hostile] * len(rows[-1]["steps"])}
    write_jsonl(folder / "ppo/samples.jsonl", [rows[0] | {"problem": "of iteration 1"}, rows[-1]])
    assert mshep(f"report {folder}").exit_code == 0
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    page = subprocess.check_output([*command, (folder / "report.html").as_uri()], text=True, timeout=120)
    assert page.count('src="data:image/svg+xml') == page.count("<img") == 3 and "background: hsl(" in page
    assert html.escape(hostile, quote=False) in page and "<script" not in page and "<b " not in page
    assert all(title in page for title in ("Step-PPO, greedy", "steps labelled", "step_rule: line"))
    assert "of iteration 1" not in page
