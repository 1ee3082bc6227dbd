import json

import datasets
import pytest

from mshep_rl.data import limits, read_problems, write_jsonl
from mshep_rl.errors import DataError
from tests.unit.data.fakes import problems, saved, saved_text


def answers(source):
    return [int(row.answer) for row in read_problems(source)]


@pytest.fixture
def shards(tmp_path):
    """The folder `set/data`, with 11 shards of one problem each, as the hub keeps them."""
    folder = tmp_path / "set" / "data"
    folder.mkdir(parents=True)
    (tmp_path / "set" / "README.md").write_text("Hello")
    for number in range(11):
        saved(folder, problems(number), f"train-{number}-of-11.parquet")
    return folder


def test_a_folder_and_a_glob_give_their_shards_in_the_order_of_their_numbers(shards):
    assert answers(shards.parent) == answers(shards / "*.parquet") == list(range(11))


def test_a_folder_that_lacks_a_shard_is_refused(shards):
    (shards / "train-3-of-11.parquet").rename(shards / "train-3-of-11.incomplete")
    with pytest.raises(DataError, match="only 10 of its 11 shards"):
        answers(shards)


def test_a_folder_with_a_shard_of_another_split_is_refused(shards):
    saved(shards, problems(99), "test-0-of-1.parquet")
    with pytest.raises(DataError, match="more than one split"):
        answers(shards.parent)


def test_a_glob_that_matches_nothing_is_refused(shards):
    with pytest.raises(DataError, match="No such file"):
        answers(shards / "*.jsonl")


@pytest.mark.parametrize(
    "names", [("training", "testset"), ("train_split/train", "train_split/test"), ("main/train-0", "socratic/train-0")]
)
def test_a_folder_of_two_sets_is_refused(names, tmp_path):
    for name in names:
        write_jsonl(tmp_path / f"{name}.jsonl", problems(1))
    with pytest.raises(DataError, match="more than one split"):
        answers(tmp_path)


def test_a_folder_from_save_to_disk_gives_its_one_split_without_its_caches(tmp_path):
    train = datasets.Dataset.from_list(problems(1, 2, 3))
    train.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.load_from_disk(tmp_path / "one").map(lambda _: {"answer": "0"})  # This leaves a cache in the folder.
    datasets.DatasetDict(train=train).save_to_disk(tmp_path / "dict")
    datasets.DatasetDict(first=train, second=train).save_to_disk(tmp_path / "two")
    assert answers(tmp_path / "one") == answers(tmp_path / "dict") == answers(tmp_path / "two" / "first") == [1, 2, 3]
    with pytest.raises(DataError, match="more than one split"):
        answers(tmp_path / "two")


def test_a_hub_source_takes_its_subset_and_split(tmp_path, monkeypatch):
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
            rows = datasets.Dataset.from_list([{"question": f"{subset} {split}", "answer": "600*2\n#### 1,200"}])
            rows.to_parquet(repository / f"{subset}-{split}.parquet")
    (repository / "README.md").write_text(f"---\n{card}---\n")

    (problem,) = read_problems(f"hub:{repository}:main:test")
    assert (problem.problem, problem.answer) == ("main test", "1200")
    with pytest.raises(DataError, match=r"did not load.*task\.train=FILE"):
        read_problems(f"hub:{repository}:main:tset")


ROW = {"question": "Zoë has 600 and doubles it?", "answer": "600*2 = <<600*2=1200>>1200\n#### 1,200"}
LINE = json.dumps(ROW, ensure_ascii=False)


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
def test_json_is_read_however_it_was_saved(tmp_path, content, name):
    (problem,) = read_problems(saved_text(tmp_path, content, name))
    assert (problem.problem, problem.answer) == (ROW["question"], "1200")
    assert problem.solution == "600*2 = 1200\n#### 1,200"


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
        ("é".encode("cp1252"), "not UTF-8"),
        (LINE.encode("utf-16")[:-1], "truncated data"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(DataError, match=f"rows.jsonl.*{message}"):
        read_problems(saved_text(tmp_path, content), need_answers=True)


def test_a_row_past_the_size_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 100)
    path = tmp_path / "rows.jsonl"
    path.write_text("{" + "x" * 1000)
    with pytest.raises(DataError, match="line 1: the row is past the limit of 100"):
        read_problems(path)
