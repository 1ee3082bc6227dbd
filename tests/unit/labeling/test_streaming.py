"""Labelling from file to file. tests/live has `kill -9` and Ray workers."""

import json
import random
import resource
import shutil
import signal
from itertools import accumulate

import pytest

from mshep_rl.data import appending, read_solutions, write_jsonl
from mshep_rl.generation import Completion, Engine, generators
from mshep_rl.labeling.settings import Label
from mshep_rl.labeling.to_file import label_to_file
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime import progress
from mshep_rl.tasks import Task
from tests.helpers import mshep

SMALL = "n=2 max_new_tokens=6 batch_size=1 --task lab --json"


@pytest.fixture
def label(lab_model, tmp_path):
    problem = "Start {} #1 wins 2 ?".format
    # The rows of one problem stand apart, as in two models' pools joined end to end.
    rows = [{"problem": problem(k), "answer": 7, "steps": [f"#1 {j}\n", "#2"]} for j in range(2) for k in range(6)]
    write_jsonl(tmp_path / "in.jsonl", rows)
    command = f"label {lab_model} {tmp_path}/in.jsonl strategy=exact {SMALL} --out {tmp_path}/out.jsonl"
    return lambda more="": mshep(f"{command} {more}")


def counts(result):
    return {key: value for key, value in json.loads(result.stdout).items() if "seconds" not in key}


def test_problems_that_were_left_out_are_not_tried_again(label, tmp_path):
    first, again = label("strategy=adaptive n=3"), label("strategy=adaptive n=3")
    assert (tmp_path / "out.jsonl").read_text() == "" and counts(first)["completions"] == 6
    assert "has 6 of its 6 problems already" in again.stderr


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.999])
def test_a_half_written_row_is_done_again_and_nothing_else(label, tmp_path, kept):
    first, whole = label(), (out := tmp_path / "out.jsonl").read_bytes()
    assert (counts(first)["problems"], counts(first)["solutions"]) == (6, 12)
    out.write_bytes(whole[: int(kept * len(whole))])
    again = label("batch_size=3")
    assert (out.read_bytes(), counts(again)) == (whole, counts(first))
    assert ("has 5 of its 6 problems already" in again.stderr) == (kept == 0.999)


def test_a_full_disk_is_reported_and_the_same_command_resumes(label, tmp_path):
    label()
    whole, limits = (out := tmp_path / "out.jsonl").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    out.unlink()
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        full = label()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert full.exit_code == 1 and "the same command resumes" in full.stderr
    assert appending.is_unfinished(out)
    assert (label().exit_code, out.read_bytes(), appending.is_unfinished(out)) == (0, whole, False)


@pytest.mark.parametrize(
    ("more", "change", "message"),
    [
        ("n=3", None, "n was 2, and is 3"),
        ("--seed 1", None, "seed was 0, and is 1"),
        (
            "",
            lambda folder: write_jsonl(folder / "in.jsonl", [{"problem": "p", "answer": 1, "steps": []}]),
            "input was",
        ),
        ("", lambda folder: (out := folder / "out.jsonl").write_text(out.read_text().replace("7", "8")), "edited"),
        ("", lambda folder: (out := folder / "out.jsonl").write_text(out.read_text() * 2), "have been added"),
        ("", lambda folder: write_jsonl(folder / "out.jsonl", ["mine"]), "exists already"),
    ],
)
def test_resuming_anything_else_is_refused_and_harms_nothing(label, tmp_path, more, change, message):
    label()
    change and change(tmp_path)
    before, result = (tmp_path / "out.jsonl").read_bytes(), label(more)
    assert result.exit_code == 1 and message in result.stderr
    assert (tmp_path / "out.jsonl").read_bytes() == before


def test_a_second_writer_is_refused_and_a_reader_is_warned(label, tmp_path, caplog):
    with appending.appending(out := tmp_path / "out.jsonl", {}) as output:
        assert "another process is writing" in label().stderr
        output.add(read_solutions(tmp_path / "in.jsonl"), {})
        read_solutions(out)
    assert "is unfinished" in caplog.text


def test_a_dry_run_scales_a_sample_up_and_writes_nothing(label, tmp_path, monkeypatch):
    monkeypatch.setattr("mshep_rl.labeling.to_file.DRY_RUN_PROBLEMS", 2)
    estimate = counts(label("strategy=paper --dry-run"))
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    assert (estimate["estimated_from_problems"], estimate["solutions"]) == (2, 12)
    assert estimate["completions"] == counts(label("strategy=paper"))["completions"] == 24


def test_a_pool_can_come_from_several_models(lab_model, untrained_reward_models, tmp_path):
    other = untrained_reward_models["orm"]
    mshep(f"sample {lab_model} lab:test problems=2 models=[{other}] {SMALL} --out {tmp_path}/s.jsonl")
    rows = read_solutions(tmp_path / "s.jsonl")
    assert [row.generator for row in rows] == [lab_model.name, lab_model.name, "orm", "orm"] * 2
    assert len({row.text for row in rows}) == 8


def test_a_burst_of_rows_is_kept_whole_if_the_run_ends_just_after_it(tmp_path):
    with pytest.raises(KeyboardInterrupt), appending.appending(tmp_path / "out.jsonl", {}) as output:
        for k in range(3):
            output.add([Problem(id=str(k), problem="p", answer="7")], {})
        raise KeyboardInterrupt
    with appending.appending(tmp_path / "out.jsonl", {}) as output:
        assert output.done == 3


@pytest.mark.parametrize(
    ("models", "options", "shares"),
    [("a", {}, [None]), ("ab", {}, [0.45] * 2), ("ab", {"gpu_memory_utilization": 0.3}, [0.3] * 2)],
)
def test_a_pools_models_share_the_gpu(monkeypatch, models, options, shares):
    monkeypatch.setattr(generators, "load_generator", lambda _, __, engine: engine.vllm.get("gpu_memory_utilization"))
    assert generators.Generators(list(models), Task(), Engine(vllm=options)).load() == shares


def test_models_in_folders_of_one_name_are_told_apart(lab_model, tmp_path):
    other = shutil.copytree(lab_model, tmp_path / lab_model.name)
    mshep(f"sample {lab_model} lab:test problems=1 models=[{other}] {SMALL} --out {tmp_path}/s.jsonl")
    assert {row.generator for row in read_solutions(tmp_path / "s.jsonl")} == {str(lab_model), str(other)}


def progress_of(caplog):
    return [record.progress[:3] for record in caplog.records if hasattr(record, "progress")]


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_progress_follows_the_completions_though_no_problem_is_finished(strategy, tmp_path, monkeypatch, caplog):
    class Completer:
        """It is right a third of the time, from the prefixes before a problem's bad step."""

        task = Task()

        def generate(self, requests, sampling, advance=None):
            drawn = []
            for request in requests:
                good = request.prefix.count("\n") <= int(request.problem) % 6
                drawn.append(
                    [Completion(f"#### {7 * (good and rng.random() < 1 / 3)}", "end", 1, 1) for _ in range(request.n)]
                )
                advance(request.n)
                seen.append((request.n, progress_of(caplog)[-1][1]))
            return drawn

        def close(self):
            pass

    rng, seen, steps = random.Random(0), [], [*"abcde", "#### 0"]
    monkeypatch.setattr("mshep_rl.labeling.models.load_generator", lambda *_: Completer())
    caplog.set_level("DEBUG", "mshep_rl.runtime.progress")
    solutions = [Solution(id=str(k), problem=str(k), answer="7", steps=steps) for k in range(60)]
    ledger = label_to_file(generators.Generators(["m"], Task()), solutions, Label(strategy=strategy), 0, tmp_path / "o")
    shown = progress_of(caplog)
    assert shown == sorted(shown) and (shown[0], shown[-1]) == (("steps", 0, 360), ("steps", 360, 360))
    for drawn, (_, done) in zip(accumulate(count for count, _ in seen), seen, strict=True):
        assert done / 360 == pytest.approx(drawn / ledger["completions"], abs=0.15)


def test_a_resumed_run_counts_on_from_what_is_written(label, tmp_path, monkeypatch):
    label()
    (out := tmp_path / "out.jsonl").write_bytes(out.read_bytes()[:-2])
    shown = []
    monkeypatch.setattr(progress, "report", lambda *counts: shown.append(counts))
    label()
    assert (shown[0], shown[-1]) == (("steps", 20, 24), ("steps", 24, 24))
