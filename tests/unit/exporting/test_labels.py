import json
import re

import datasets
import pytest

from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.data.journal import appending
from tests.helpers import mshep
from tests.unit.scoring.fakes import PROBLEM, STEPS, solution

LABELS = [True, True, False]


def card_of(source, out, flags=""):
    result = mshep(f"export {source} --out {out} {flags}")
    assert result.exit_code == 0, result.stderr
    return (out / "README.md").read_text()


def test_the_cards_snippet_loads_trls_columns(tmp_path, monkeypatch):
    rows = [solution(labels=LABELS, generator=str(tmp_path)), solution(), solution(labels=LABELS, hits=[2, 1, 0])]
    write_records(tmp_path / "in.jsonl", rows)
    (snippet,) = re.findall(r"```python\n(.*?)```", card_of(tmp_path / "in.jsonl", tmp_path / "out"), re.DOTALL)
    monkeypatch.chdir(tmp_path / "out")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    exec(snippet, names := {})
    expected = {"prompt": PROBLEM, "completions": [step.strip() for step in STEPS], "labels": LABELS}
    expected |= {"id": "1", "answer": "3", "copies": 1}
    assert list(names["rows"]) == [expected | {"hits": None}, expected | {"hits": [2, 1, 0]}]
    assert [row.labels for row in read_solutions(tmp_path / "out")] == [LABELS, LABELS]


@pytest.mark.parametrize("command", ["export {} --out", "convert --to trl {}", "convert --to math-shepherd {}"])
def test_an_episodes_steps_keep_their_observations(command, tmp_path):
    turns = {"turn_observations": ["Too low. ", "Right."], "turn_rewards": [0, 1], "first_observation": "Guess."}
    write_records(source := tmp_path / "in.jsonl", [solution(["3", "5"], labels=[True, True], correct=True, **turns)])
    assert mshep(f"{command.format(source)} {tmp_path}/out").exit_code == 0
    (row,) = read_solutions(tmp_path / "out")
    problem, steps = row.for_scorer()
    assert (problem, [step.strip() for step in steps]) == ("Guess.", ["3", "Too low. 5"])
    assert "Right." in json.dumps(row.row())


def test_monte_carlo_labels_are_model_labelled_with_their_settings(lab_model, tmp_path):
    write_records(tmp_path / "in.jsonl", [solution()])
    labels = tmp_path / "label/labels.jsonl"
    mshep(f"label {lab_model} {tmp_path}/in.jsonl n=2 strategy=paper max_new_tokens=2 --task lab --out {labels}")
    labels.with_name("recipe.yaml").write_text(f"{{model: {lab_model}, task: {{train: 'hub:openai/gsm8k:train'}}}}")
    card = card_of(labels.parent, tmp_path / "out")
    assert "**model-labelled**" in card and "| n | `2` |" in card and "| strategy | `paper` |" in card
    assert "hub:openai/gsm8k:train" in card and str(lab_model.parent) not in card


def test_a_method_without_a_model_is_named_until_the_file_is_edited(tmp_path):
    write_records(tmp_path / "in.jsonl", [solution()])
    mshep(f"label none {tmp_path}/in.jsonl method=outcome --task lab --out {(labels := tmp_path / 'labels.jsonl')}")
    card = card_of(labels, tmp_path / "out")
    assert "| method | `outcome` |" in card and "model-labelled" not in card
    labels.write_text(labels.read_text().replace("true", "false"))
    edited = card_of(labels, tmp_path / "edited")
    assert "does not record who" in edited and "outcome" not in edited


def test_a_judge_is_named_without_its_path_or_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")
    settings = {"method": "judge", "model": ["/home/ann/judge-7b"], "uses": ["Qwen/QwQ-32B", "sk-0123456789abcdef"]}
    with appending(tmp_path / "labels.jsonl", settings) as file:
        file.add([solution(labels=LABELS)], {})
    card = card_of(tmp_path / "labels.jsonl", tmp_path / "out")
    assert "**model-labelled**" in card and "`judge-7b, Qwen/QwQ-32B, " in card and "sk-0123" not in card


@pytest.mark.parametrize(
    ("row", "credit"),
    [
        ({"problem": "p", "steps": ["a", "b", "c"], "label": 2}, "Qwen's human labellers"),
        (solution(labels=LABELS, label=2, generator="Qwen2-7B-Instruct").row(), "Qwen's human labellers"),
        (solution(labels=LABELS, ratings=[1, 0, -1]).row(), "OpenAI's human labellers"),
        ({"input": "Why? Step 1: So. ки", "label": "Why? Step 1: So. +"}, "Wang et al."),
    ],
)
def test_public_data_keeps_its_credit(row, credit, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [row])
    card = card_of(tmp_path / "in.jsonl", tmp_path / "out", "--credit Problems:GSM8K")
    assert credit in card and "Problems:GSM8K" in card and "**model-labelled**" not in card


@pytest.mark.parametrize(
    ("text", "cause"),
    [(json.dumps(solution().row()), "no step labels"), (json.dumps(solution(labels=LABELS).row()) + "\n{", "line 2")],
)
def test_a_bad_source_leaves_no_folder(text, cause, tmp_path):
    (source := tmp_path / "in.jsonl").write_text(text)
    result = mshep(f"export {source} --out {tmp_path}/out")
    assert result.exit_code == 1 and cause in " ".join(result.stderr.split())
    assert list(tmp_path.iterdir()) == [source]
