import json

import pytest

from mshep_rl.pipeline import runner
from tests.helpers import mshep


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("labb", "labb: no such file, and no such name in recipes/ (which has calculator, lab, lab-long, "),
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


@pytest.mark.parametrize(
    "words", ["0 --dry-run", "-24 --dry-run", "nan --dry-run", "inf --dry-run", "24", "24 --trial"]
)
def test_a_bad_gpu_memory_is_refused(words, tmp_path):
    result = mshep(f"run lab --out {tmp_path}/run --gpu-memory {words}")
    assert result.exit_code == 2 and "--gpu-memory" in result.stderr and not (tmp_path / "run").exists()


def test_a_dry_run_for_a_gpu_needs_no_folder_and_shows_the_gpus_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = mshep("run lab data.train_problems=9 --dry-run --gpu-memory 24").stdout
    assert printed.count("on each GPU") == 9 and "--train.colocate_all" in printed
    assert "Every stage fits 24 GiB" in printed and not list(tmp_path.iterdir())


def test_a_dry_run_lists_the_stages_and_writes_nothing(tmp_path):
    result = mshep(f"run lab --until sft --dry-run --json --out {tmp_path}/run")
    commands = {name: [f"python -m mshep_rl.pipeline.worker {tmp_path}/run {name}"] for name in ("data", "sft")}
    sizes = {"data": {"problems": 25_000}, "sft": {"problems": 24_000, "updates": 1500}}
    printed = json.loads(result.stdout)
    assert list(printed.pop("estimates")["sft"]) == ["gpu_memory_gib", "host_memory_gib", "disk_gib", "tokens"]
    assert printed == {
        "data": "to run",
        "sft": "to run",
        "commands": commands,
        "sizes": sizes,
        "reasons": {},
    }
    assert not (tmp_path / "run").exists()


def test_a_dry_run_gives_each_stages_size(tmp_path):
    command = f"run lab data.train_problems=3000 label.strategy=exact --dry-run --json --out {tmp_path}/run"
    sizes = json.loads(mshep(command).stdout)["sizes"]
    assert sizes["sample"] == {"problems": 3000, "completions": 12_000}
    assert sizes["label"]["completions"] == pytest.approx(2000 * 4 * 5.5 * 8, rel=0.05)
    assert sizes["ppo"] == {"problems": 2560, "completions": 2560, "updates": 160}
    assert sizes["verify"] == {"problems": 1000, "completions": 16_000}
