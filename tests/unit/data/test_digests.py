from mshep_rl.data import digests


def test_a_large_files_digest_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(digests, "REMEMBERED_BYTES", 1)
    path = tmp_path / "weights"
    path.write_text("old")
    first, reads, read = digests.file_digest(path), [], digests._read_digest
    monkeypatch.setattr(digests, "_read_digest", lambda path: reads.append(path) or read(path))
    digests._digest.cache_clear()  # As in a new process.
    assert (digests.file_digest(path), reads) == (first, [])
    path.write_text("newer")
    assert digests.file_digest(path) != first
