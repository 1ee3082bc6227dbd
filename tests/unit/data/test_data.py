import json

import pytest

from mshep_rl.data import read_problems, read_solutions, write_records
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import DataError

ROW = {"question": "Zoë has 600 and doubles it?", "answer": "600*2 = <<600*2=1200>>1200\n#### 1,200"}
LINE = json.dumps(ROW, ensure_ascii=False)


def saved(tmp_path, content, name="rows.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (LINE, "rows.jsonl"),
        (f"\ufeff{LINE}\r\n\r\n", "rows.jsonl"),
        (f"\n \n{LINE}\n", "rows.json"),
        (json.dumps([ROW], indent=2), "rows.json"),
        (json.dumps([ROW]), "rows.jsonl"),
        (LINE.replace("question", "Question").replace("answer", "ANSWER "), "rows.jsonl"),
    ],
)
def test_gsm8k_as_people_save_it(tmp_path, content, name):
    (problem,) = read_problems(saved(tmp_path, content, name))
    assert (problem.problem, problem.answer) == (ROW["question"], "1200")
    assert problem.solution == "600*2 = 1200\n#### 1,200"


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"answer": 72}, "72"),
        ({"answer": 72.0}, "72"),
        ({"answer": 0}, "0"),
        ({"answer": 1e-7}, "0.0000001"),
        ({"answer": "#### 2,3"}, "2,3"),
        ({"final_answer": " x "}, "x"),
        ({"solution": r"so \boxed{\frac{1}{2}}."}, r"\frac{1}{2}"),
        ({"answer": ""}, None),
    ],
)
def test_gold_answers(tmp_path, fields, answer):
    assert read_problems(saved(tmp_path, json.dumps({"problem": "p", **fields})))[0].answer == answer


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{LINE}\n\n{{"question": \n', "line 3: not JSON"),
        (f'{LINE}\n{{"task": "p"}}', "line 2: no text under `problem`.*task"),
        ('{"problem": "p", "answer": ""}', "line 1: the gold answer is missing"),
        ('{"problem": "p", "answer": NaN}', "line 1: the gold answer must be"),
        ('{"id": 1, "problem": "p", "answer": 1}\n{"id": 1, "problem": "q", "answer": 1}', "line 2: .* id 1"),
        ("3", "line 1: a row must be a JSON object"),
        ("\n", "has no rows"),
        (LINE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(DataError, match=f"rows.jsonl.*{message}"):
        read_problems(saved(tmp_path, content), need_answers=True)


def test_labels_must_match_the_steps(tmp_path):
    with pytest.raises(DataError, match="line 1: labels has 1 values for 2 steps"):
        read_solutions(saved(tmp_path, '{"problem": "p", "steps": ["a", "b"], "labels": [true]}'))


def test_a_round_trip_keeps_unknown_fields_and_adds_none(tmp_path):
    row = {"id": "7", "problem": "p\u2028q", "answer": None, "steps": ["a"], "Mine": {"x": 1}}
    write_records(tmp_path / "out.jsonl", read_solutions(saved(tmp_path, json.dumps(row))))
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == row
    assert read_solutions(tmp_path / "out.jsonl")[0].row() == row


def test_a_hub_source_takes_its_subset_and_split(tmp_path, monkeypatch):
    import datasets

    # A data set's repository in a local folder, which `datasets` reads as it does one on the hub.
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    repository = tmp_path / "gsm8k"
    repository.mkdir()
    card = "configs:\n"
    for subset in ("socratic", "main"):
        card += f"- config_name: {subset}\n  data_files:\n"
        for split in ("train", "test"):
            card += f"  - {{split: {split}, path: {subset}-{split}.parquet}}\n"
            rows = datasets.Dataset.from_list([ROW | {"question": f"{subset} {split}"}])
            rows.to_parquet(repository / f"{subset}-{split}.parquet")
    (repository / "README.md").write_text(f"---\n{card}---\n")

    (problem,) = read_problems(f"hub:{repository}:main:test")
    assert (problem.problem, problem.answer) == ("main test", "1200")
    with pytest.raises(DataError, match=r"did not load.*task\.train=FILE"):
        read_problems(f"hub:{repository}:main:tset")


def test_following_a_file_waits_for_whole_rows(tmp_path):
    path = tmp_path / "rows.jsonl"
    new_rows = follow_jsonl(path)
    assert new_rows() == []
    path.write_text("1\n[2, ")
    assert new_rows() == [1]
    path.write_text("1\n[2, 3]\n")
    assert new_rows() == [[2, 3]]
