import subprocess
import sys

import mshep_rl

SCRIPT = """
import functools, pathlib, re
import helper
from mshep_rl.config.user_code import name_for_other_processes
WORDS, PATTERN = {"a", "b", "c", "d"}, re.compile("x+")
def plain(problem, steps): return [step in WORDS or bool(PATTERN.match(step)) for step in steps]
class Mine:
    def __init__(self): self.words = {"e", "f", "g"}
    def score(self, items): return [plain(*item) for item in items]
for scorer in (plain, Mine, Mine(), functools.partial(helper.scaled, by=2)):
    print(name_for_other_processes(scorer, pathlib.Path("saved")))
"""


def test_a_function_from_a_script_keeps_its_name_until_its_code_or_data_changes(tmp_path):
    def names(script, helper="def scaled(problem, steps, by): ..."):
        (tmp_path / "helper.py").write_text(helper)
        return subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path).split()

    def changed(*edit):
        return [old != new for old, new in zip(first, names(*edit), strict=True)]

    first = names(SCRIPT)
    assert changed("# A comment.\n" + SCRIPT) == [False] * 4
    assert changed(SCRIPT.replace('"d"', '"z"')) == changed(SCRIPT.replace("x+", "y+")) == [True, True, True, False]
    assert changed(SCRIPT.replace('"g"', '"z"'), "def scaled(problem, steps, by): pass") == [False, True, True, True]
    assert mshep_rl.load_scorer(first[2]).score([("p", ["a", "q"])]) == [[1, 0]]
