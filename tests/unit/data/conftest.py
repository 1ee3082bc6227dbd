import pytest

from mshep_rl.data import write_jsonl


@pytest.fixture
def jsonl(tmp_path):
    """A function that saves its rows as JSON Lines, and returns the path."""

    def save(*rows):
        write_jsonl(tmp_path / "rows.jsonl", rows)
        return tmp_path / "rows.jsonl"

    return save
