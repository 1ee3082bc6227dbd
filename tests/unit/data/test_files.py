from mshep_rl.data.files import follow_jsonl


def test_following_a_file_waits_for_whole_rows(tmp_path):
    path = tmp_path / "rows.jsonl"
    new_rows = follow_jsonl(path)
    assert new_rows() == []
    path.write_text("1\n[2, ")
    assert new_rows() == [1]
    path.write_text("1\n[2, 3]\n")
    assert new_rows() == [[2, 3]]
