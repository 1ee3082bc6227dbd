"""Reward models trained for real: in one process, resumed, and on two ranks with and without DeepSpeed."""

import json
import resource
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.models import load_model, load_tokenizer
from mshep_rl.records import Solution
from mshep_rl.runtime import progress
from mshep_rl.runtime.processes import torchrun
from mshep_rl.scoring.model import RewardModel
from mshep_rl.tasks import load_task
from mshep_rl.training import OrmTraining, PrmTraining, reward_model
from mshep_rl.training.reward_model import train_reward_model
from tests.architectures import current_model
from tests.helpers import mshep
from tests.unit.scoring.fakes import LAB, SHORT_TRAINING, solution


@pytest.mark.parametrize("more", [{}, {"lora_rank": 4, "gradient_checkpointing": True, "lr": 1e-2}])
def test_a_prm_learns_each_steps_own_soft_label(lab_model, tmp_path, more):
    rows = [
        solution(labels=[True] * 3, soft_labels=[0.8, 0.3, 0.6]),
        solution(["#1 5\n", "#2 5"], labels=[True] * 2, soft_labels=[0.3, 0.7]),
    ]
    settings = PrmTraining(**{"encoding": LAB, "labels": "soft", "lr": 2e-3, "steps": 80, "batch_size": 2} | more)
    train_reward_model(lab_model, rows, load_task("lab"), settings, 0, tmp_path)
    for scored in RewardModel(tmp_path).score_solutions(rows):
        assert scored.step_scores == pytest.approx(scored.soft_labels, abs=0.05)
    before, after = (AutoModelForCausalLM.from_pretrained(folder).lm_head.weight for folder in (lab_model, tmp_path))
    assert torch.equal(before, after) == bool(more)  # LoRA leaves the head alone.


@pytest.mark.parametrize("neutral_is_good", [True, False])
def test_a_neutral_step_scores_as_good_or_as_bad(lab_model, tmp_path, neutral_is_good):
    rows = [solution(labels=[True, True, False], ratings=[1, 0, -1])]
    encoding = LAB.model_copy(update={"neutral_is_good": neutral_is_good})
    settings = PrmTraining(encoding=encoding, labels="three", lr=3e-3, steps=50, batch_size=1)
    train_reward_model(lab_model, rows, load_task("lab"), settings, 0, tmp_path)
    assert RewardModel(tmp_path).score_solutions(rows)[0].step_scores == pytest.approx(
        [1, int(neutral_is_good), 0], abs=0.1
    )


@pytest.fixture(scope="module")
def line(lab_model, tmp_path_factory):
    """On TRL's format. Solutions differ in their number of steps, so a mean over a rank's steps would show."""
    data = tmp_path_factory.mktemp("data") / "rows.jsonl"
    labels = {k: [(k + j) % 3 > 0 for j in range(k % 4 + 1)] for k in range(40)}
    write_jsonl(
        data,
        [
            {"prompt": f"Start {k}", "completions": [f"#1 {7 * good}" for good in own], "labels": own}
            for k, own in labels.items()
        ],
    )
    return f"train-rm {lab_model} {data} {SHORT_TRAINING} --json"


@pytest.fixture(scope="module")
def unbroken(line, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "prm"
    return out, json.loads(mshep(f"{line} --out {out}").stdout)


def distance(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    assert first.keys() == second.keys()
    return sum((first[name] - second[name]).square().sum() for name in first).sqrt().item()


def test_the_report_has_the_metrics_of_the_held_out_problems(unbroken):
    _, report = unbroken
    assert (report["examples"], report["validation"]["problems"]) == (32, 8) and report["validation"]["auc"] > 0.9


def test_the_saved_folder_has_a_card_and_a_readme_and_no_checkpoints(unbroken):
    out, _ = unbroken
    card = json.loads((out / "reward_model.json").read_text())
    assert (card["format_version"], card["step_rule"], card["encoding"]["tag"]) == (1, "line", "\n")
    assert card["step_version"] == 2
    assert '"auc"' in (out / "README.md").read_text() and not (out / ".checkpoints").exists()


def test_a_finished_folder_is_not_trained_into_again(unbroken, line):
    assert "exists already" in mshep(f"{line} --out {unbroken[0]}").stderr


def test_mshep_evaluate_takes_the_saved_model(unbroken, tmp_path):
    rows = [{"problem": "Start 3", "steps": ["#1 7", f"#1 {7 * (label < 0)}"], "label": label} for label in (-1, 1)]
    write_jsonl(tmp_path / "bench.jsonl", rows)
    found = [
        json.loads(mshep(f"evaluate {unbroken[0]} {tmp_path}/bench.jsonl --threshold {at} --json").stdout)
        for at in (0, 1)
    ]
    assert [(row["threshold"], row["accuracy_on_right"], row["f1"]) for row in found] == [(0, 1, 0), (1, 0, 0)]


def test_mshep_search_takes_the_saved_model(unbroken, lab_model, tmp_path):
    write_jsonl(tmp_path / "problems.jsonl", [{"problem": "Start 3", "answer": None}])
    settings = f"beams=2 branches=2 max_new_tokens=12 --task lab --out {tmp_path}/found.jsonl --json"
    metrics = json.loads(mshep(f"search {lab_model} {unbroken[0]} {tmp_path}/problems.jsonl {settings}").stdout)
    (best,) = read_solutions(tmp_path / "found.jsonl")
    assert metrics["generated_tokens"] == best.generated_tokens > 0
    assert best.step_scores == pytest.approx(RewardModel(unbroken[0]).score([(best.problem, best.steps)])[0], abs=1e-5)


def test_a_resumed_run_ends_as_an_unbroken_one_and_other_settings_are_refused(line, unbroken, tmp_path, monkeypatch):
    seen = []

    def interrupt(what, done, *_):
        seen.extend([done] if what == "training steps" else [])
        if (what, done, len(seen) < 12) == ("training steps", 8, True):
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "report", interrupt)
    assert mshep(f"{line} --out {tmp_path}/prm").exit_code == 130
    (tmp_path / "prm/.checkpoints/checkpoint-10").mkdir()  # As if the run had died while writing it.
    assert "lr was 0.001, and is 0.1" in mshep(f"{line} lr=0.1 --out {tmp_path}/prm").stderr
    assert json.loads(mshep(f"{line} --out {tmp_path}/prm").stdout)["validation"] == unbroken[1]["validation"]
    assert seen[9:11] == [0, 6] and distance(unbroken[0], tmp_path / "prm") == 0


def train_with_a_curriculum(base, out, steps=10):
    rows = [
        Solution(id=str(k), problem=f"Start {k}", answer="3", steps=["#1 3\n"] * k, correct=correct)
        for correct in (True, False)
        for k in range(1, 7)
    ]
    settings = OrmTraining(encoding=LAB, lr=1e-3, steps=steps, curriculum_share=0.4, batch_size=2, checkpoint_steps=3)
    return train_reward_model(base, rows, load_task("lab"), settings, 0, out)


def test_an_orms_curriculum_orders_its_batches_and_survives_a_resume(lab_model, tmp_path, monkeypatch):
    batches, collate = [], reward_model.collate_examples

    def record(examples, label_ids):
        batches.append({row.problem for row in examples})
        if len(batches) == 16:  # In the second run, after its first checkpoint.
            raise KeyboardInterrupt
        return collate(examples, label_ids)

    monkeypatch.setattr(reward_model, "collate_examples", record)
    train_with_a_curriculum(lab_model, tmp_path / "whole")
    assert [len(problems) for problems in batches] == [1] * 10
    assert (set.union(*batches[:4]), len(set.union(*batches[4:]))) == ({"Start 1", "Start 2"}, 6)
    with pytest.raises(KeyboardInterrupt):
        train_with_a_curriculum(lab_model, tmp_path / "broken")
    train_with_a_curriculum(lab_model, tmp_path / "broken")
    assert batches[16:] == batches[3:10] and distance(tmp_path / "whole", tmp_path / "broken") == 0


@pytest.mark.parametrize(("steps", "seen"), [(5, range(6, 11)), (None, [12])])  # One epoch has every solution.
def test_a_curriculums_report_counts_the_distinct_examples_that_were_seen(lab_model, tmp_path, steps, seen):
    report = train_with_a_curriculum(lab_model, tmp_path, steps)
    assert report["examples"] == 12 and report["examples_seen"] in seen


@pytest.mark.parametrize("more", ["micro_batch_size=1", "zero_stage=3"])
def test_two_ranks_train_the_same_model_as_one(line, unbroken, lab_model, tmp_path, more):
    command = [
        sys.executable,
        *torchrun(2),
        "-m",
        "tests.live.watched_ranks",
        *f"{line} {more} --out {tmp_path}/prm".split(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-6000:]
    assert json.loads(done.stdout)["steps"] == 12
    assert done.stderr.count("reads the solutions") == 1
    assert done.stderr.count("loaded only its shard") == (2 if more == "zero_stage=3" else 0)
    assert distance(unbroken[0], tmp_path / "prm") < 0.01 * distance(unbroken[0], lab_model)


def test_zero_3_trains_a_model_with_a_nested_config(line, lab_model, tmp_path):
    for part in (current_model("qwen3_5"), load_tokenizer(lab_model)):
        part.save_pretrained(tmp_path / "nested")
    words = f"{line.replace(str(lab_model), str(tmp_path / 'nested'))} zero_stage=3 --out {tmp_path}/prm".split()
    done = subprocess.run([sys.executable, *torchrun(1), "-m", "mshep_rl", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    assert load_model(tmp_path / "prm")[0].config.model_type == "qwen3_5_text"


@pytest.mark.parametrize("settings", ["checkpoint_steps=1", "checkpoint_steps=500"])
def test_a_write_that_fails_for_want_of_room_is_one_line_and_the_command_resumes(line, unbroken, tmp_path, settings):
    """A limit on the size of files stands in for the disk. It stops a checkpoint, or the last save."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        failed = mshep(f"{line} {settings} --out {tmp_path}/prm")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failed.exit_code == 1 and "the disk is full" in failed.stderr.splitlines()[-1]
    assert mshep(f"{line} --out {tmp_path}/prm").exit_code == 0 and distance(unbroken[0], tmp_path / "prm") == 0
