"""Labelling in memory and from file to file. tests/live has `kill -9` and Ray workers."""

import json
import resource
import signal

import pytest

import mshep_rl
from mshep_rl.data import journal, read_solutions, write_jsonl
from mshep_rl.generation import Completion, Sampling, sample_solutions
from mshep_rl.labeling import label_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Problem
from mshep_rl.runtime import progress
from mshep_rl.tasks import Task
from tests import user_code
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


def test_python_returns_the_rows_that_the_command_writes(label, lab_model, tmp_path):
    label()
    rows = mshep_rl.label(lab_model, tmp_path / "in.jsonl", "lab", strategy="exact", n=2, max_new_tokens=6)
    assert rows == read_solutions(tmp_path / "out.jsonl")


def test_problems_that_were_left_out_are_not_tried_again(label, tmp_path):
    first, again = label("strategy=adaptive n=3"), label("strategy=adaptive n=3")
    assert (tmp_path / "out.jsonl").read_text() == "" and counts(first)["completions"] == 6
    assert "has 6 of its 6 problems already" in again.stderr


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.999])
def test_a_half_written_row_is_done_again_and_nothing_else(label, tmp_path, kept):
    first, out = label(), tmp_path / "out.jsonl"
    whole = out.read_bytes()
    assert (counts(first)["problems"], counts(first)["solutions"]) == (6, 12)
    out.write_bytes(whole[: int(kept * len(whole))])
    again = label("batch_size=3")
    assert (out.read_bytes(), counts(again)) == (whole, counts(first))
    assert ("has 5 of its 6 problems already" in again.stderr) == (kept == 0.999)


def test_a_full_disk_is_reported_and_the_same_command_resumes(label, tmp_path):
    label()
    out = tmp_path / "out.jsonl"
    whole, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    out.unlink()
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        full = label()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert full.exit_code == 1 and "the same command resumes" in full.stderr
    assert journal.is_unfinished(out)
    assert (label().exit_code, out.read_bytes(), journal.is_unfinished(out)) == (0, whole, False)


@pytest.mark.parametrize(
    ("more", "change", "message"),
    [
        ("n=3", None, "n was 2, and is 3"),
        ("--seed 1", None, "seed was 0, and is 1"),
        (
            "",
            lambda out: write_jsonl(out.parent / "in.jsonl", [{"problem": "p", "answer": 1, "steps": []}]),
            "input was",
        ),
        ("", lambda out: out.write_text(out.read_text().replace("7", "8")), "edited"),
        ("", lambda out: out.write_text(out.read_text() * 2), "have been added"),
        ("", lambda out: write_jsonl(out, ["mine"]), "exists already"),
    ],
)
def test_resuming_anything_else_is_refused_and_harms_nothing(label, tmp_path, more, change, message):
    label()
    out = tmp_path / "out.jsonl"
    if change:
        change(out)
    before, result = out.read_bytes(), label(more)
    assert result.exit_code == 1 and message in result.stderr
    assert out.read_bytes() == before


def test_a_second_writer_is_refused_and_a_reader_is_warned(label, tmp_path, caplog):
    out = tmp_path / "out.jsonl"
    with journal.appending(out, {}) as output:
        assert "another process is writing" in label().stderr
        output.add(read_solutions(tmp_path / "in.jsonl"), {})
        read_solutions(out)
    assert "is unfinished" in caplog.text


def test_a_dry_run_scales_a_sample_up_and_writes_nothing(label, tmp_path, monkeypatch):
    monkeypatch.setattr("mshep_rl.labeling.run.SAMPLED_PROBLEMS", 2)
    estimate = counts(label("strategy=paper --dry-run"))
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    assert (estimate["estimated_from_problems"], estimate["solutions"]) == (2, 12)
    assert estimate["completions"] == counts(label("strategy=paper"))["completions"] == 24


def test_a_resumed_run_counts_on_from_what_is_written(label, tmp_path, monkeypatch):
    label()
    out = tmp_path / "out.jsonl"
    out.write_bytes(out.read_bytes()[:-2])
    shown = []
    monkeypatch.setattr(progress, "report", lambda *counts: shown.append(counts))
    label()
    assert (shown[0], shown[-1]) == (("steps", 20, 24), ("steps", 24, 24))


PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")


def test_sampling_and_labelling_ask_the_checker_with_the_rows_other_fields():
    class Writer:
        task = Task(checker=user_code.has_the_word)

        def generate(self, requests, sampling, advance=None):
            texts = {"": "a\nb\ndog", "a\n": "cat"}
            return [[Completion(texts.get(asked.prefix, "dog"), "end", 1, 1)] * asked.n for asked in requests]

    (solution,) = sample_solutions(Writer(), [PROBLEM.model_copy(update={"answer": None})], 1, Sampling())
    (labelled,), _ = label_solutions(Writer(), [solution], Label(n=2, strategy="exact"))
    assert (solution.correct, labelled.labels) == (False, [True, False, False])


def test_a_cut_where_there_is_no_whitespace_changes_neither_the_response_nor_a_prefix(tmp_path):
    class Writer:
        task = Task(checker=user_code.same_words, step_rule="(?<=,)")

        def generate(self, requests, sampling, advance=None):
            return [[Completion("1,2,3".removeprefix(asked.prefix), "end", 1, 1)] for asked in requests]

    row = {"id": "1", "problem": "p", "answer": "1,2,3"}
    write_jsonl(tmp_path / "in.jsonl", [row | {"response": "1,2,3"}])
    sampled = sample_solutions(Writer(), [Problem(**row)], 1, Sampling())
    mshep_rl.write_records(
        tmp_path / "out.jsonl", sampled + mshep_rl.read_solutions(tmp_path / "in.jsonl", task=Writer.task)
    )
    labelled, _ = label_solutions(Writer(), mshep_rl.read_solutions(tmp_path / "out.jsonl"), Label(n=1))
    assert [(solution.text, solution.labels) for solution in labelled] == [("1,2,3", [True] * 3)] * 2
