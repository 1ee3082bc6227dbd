from mshep_rl.data import files, write_jsonl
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


def test_a_large_files_digest_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(files, "REMEMBERED_BYTES", 1)
    path = tmp_path / "weights"
    path.write_text("old")
    first, reads, read = files.file_digest(path), [], files._read_digest
    monkeypatch.setattr(files, "_read_digest", lambda path: reads.append(path) or read(path))
    files._digest.cache_clear()  # As in a new process.
    assert (files.file_digest(path), reads) == (first, [])
    path.write_text("newer")
    assert files.file_digest(path) != first
