"""`--trial` to its end, as a user runs it."""

import json
import subprocess
import sys


def test_two_rounds_of_the_lab_each_with_a_prm_of_its_own(tmp_path):
    command = [sys.executable, "-m", "mshep_rl", "run", "lab", "rounds=3", "orm=null", "--trial", "--out", tmp_path]
    printed = subprocess.check_output(command, text=True)
    assert "The trial passed" in printed and "# time of ppo_3: about " in printed and "No time" not in printed
    assert [path.name for path in tmp_path.iterdir()] == ["trial"]
    rounds = json.loads((tmp_path / "trial/results.json").read_text())["rounds"]
    assert [own["ppo"]["iterations"] for own in rounds] == [2, 2]
    assert f"{tmp_path}/trial/prm_2 " in (tmp_path / "trial/logs/serve-prm.log").read_text()
