from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl


def test_following_a_file_waits_for_whole_rows(tmp_path):
    path = tmp_path / "rows.jsonl"
    new_rows = follow_jsonl(path)
    assert new_rows() == []
    path.write_text("1\n[2, ")
    assert new_rows() == [1]
    path.write_text("1\n[2, 3]\n")
    assert new_rows() == [[2, 3]]


def test_a_file_is_followed_across_a_rewind(tmp_path):
    path = tmp_path / "metrics.jsonl"
    new_rows = follow_jsonl(path)
    for rows, new in (([1, 2, 3], [1, 2, 3]), ([1, 2, 3, 4], [4]), ([1, 2], [1, 2]), ([1, 2, 30], [30])):
        write_jsonl(path, rows)
        assert new_rows() == new
