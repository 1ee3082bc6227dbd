"""A file has one writer at a time, and saved weights have the usual permissions."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from mshep_rl.data import write_jsonl, write_records, write_text
from mshep_rl.data.journal import appending
from mshep_rl.errors import ConfigError
from mshep_rl.records import Problem
from mshep_rl.runtime.files import atomic_write, locked
from tests.helpers import mshep


@contextmanager
def meanwhile(writer):
    """Holds a writer open in another thread, which the system's lock tells apart as it does a process."""
    entered, leave = threading.Event(), threading.Event()

    def hold():
        try:
            with writer as handle:
                entered.set()
                leave.wait()
                if hasattr(handle, "add"):
                    handle.add([Problem(id="mine", problem="q", answer="1")], {})
        finally:
            entered.set()

    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(hold)
        entered.wait()
        try:
            yield
        finally:
            leave.set()
        held.result()


@pytest.fixture(autouse=True)
def solutions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl("in.jsonl", [{"problem": "q", "answer": "1", "steps": ["#### 1"], "step_scores": [0.5]}])


@pytest.mark.parametrize(
    "command",
    [
        "convert in.jsonl out.jsonl",
        "verify in.jsonl --out out.jsonl",
        "verify in.jsonl --out link.jsonl",
        "score tests.user_code:minus_seven in.jsonl --out out.jsonl",
        "evaluate ./unread in.jsonl --task lab --out out.jsonl",
        "search ./unread tests.user_code:minus_seven in.jsonl --task lab --out out.jsonl",
    ],
)
def test_no_command_replaces_a_file_that_is_being_written(tmp_path, command):
    (tmp_path / "link.jsonl").symlink_to("out.jsonl")
    with meanwhile(appending(tmp_path / "out.jsonl", {})):
        result = mshep(command)
    assert result.exit_code == 1 and "another process is writing" in result.stderr
    assert '"mine"' in (tmp_path / "out.jsonl").read_text()


def test_a_plot_does_not_replace_a_file_that_is_being_written(tmp_path):
    with meanwhile(locked(tmp_path / "plot.png")):
        assert "another process is writing" in mshep("verify in.jsonl --plot plot.png").stderr


def test_nothing_is_written_to_a_file_that_is_about_to_be_replaced(tmp_path):
    with atomic_write(tmp_path / "out.jsonl") as partial, ThreadPoolExecutor(1) as pool:
        partial.write_text("first")
        with pytest.raises(ConfigError, match="another process is writing"):
            pool.submit(write_records, "out.jsonl", []).result()
        with pytest.raises(ConfigError, match="another process is writing"):
            pool.submit(appending(tmp_path / "out.jsonl", {}).__enter__).result()


def test_the_holder_of_a_lock_may_replace_its_file_and_leaves_no_lock_behind(tmp_path):
    path = tmp_path / "new" / "a"
    with locked(path):
        write_text(path, ["text"])
    assert list(path.parent.iterdir()) == [path]


def test_a_training_saves_its_weights_by_the_umask(short_training):
    modes = [stat.S_IMODE(path.stat().st_mode) for path in short_training.folder.rglob("*.safetensors")]
    assert modes == [0o640] * 2
