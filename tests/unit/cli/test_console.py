"""What commands print is whole, and cannot steer a terminal."""

import json

from mshep_rl.cli import console
from tests.helpers import mshep


def test_a_rows_escape_codes_never_reach_the_terminal(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "p", "answer": 1}\n' + json.dumps({"\x1b]0;x\x07": 1}))
    for flags in ("", "--skip-bad-rows"):
        said = mshep(f"convert {tmp_path}/in.jsonl {tmp_path}/out.jsonl {flags}").stderr
        assert "\\x1b]0;x\\x07" in said and "\x1b" not in said


def test_a_narrow_terminal_folds_a_long_cell_and_cuts_none(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    console.print_table(("arm", "%"), [("q" * 40, "7" * 40)])
    shown = capsys.readouterr().out
    assert (shown.count("q"), shown.count("7")) == (40, 40)
