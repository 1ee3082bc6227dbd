"""`import mshep_rl`, and the examples that need no PPO."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mshep_rl
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.lab.model import new_tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run


def test_every_name_is_offered_without_loading_torch():
    code = "import sys, mshep_rl; [getattr(mshep_rl, name) for name in mshep_rl.__all__]; print(*sys.modules)"
    assert not {"torch", "ray", "transformers"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_every_example_is_short_and_has_a_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in EXAMPLES.parent.glob("tests/*/test_*.py"))
    found = {path.name: len(path.read_text(encoding="utf-8").splitlines()) for path in EXAMPLES.glob("*.py")}
    assert len(found) >= 4 and all(f'"{name}"' in tests and lines < 60 for name, lines in found.items())


def test_the_example_that_samples_labels_trains_and_reranks(example, lab_model, tmp_path, monkeypatch):
    def label_unsolved_too(*arguments, label=mshep_rl.label, **keys):
        """The untrained model solves nothing."""
        return label(*arguments, adaptive={"skip_unsolved": False}, **keys)

    monkeypatch.setattr(mshep_rl, "label", label_unsolved_too)
    printed = example("rerank.py", lab_model, tmp_path / "prm", 3)
    assert "best of 8: 0.0% right" in printed.out and "step labels are bad" in printed.err
    assert mshep_rl.load_scorer(tmp_path / "prm").card.step_rule == "line"


def test_the_example_of_a_scorer(example):
    assert example("own_scorer.py").out == "[0.0, 1.0, 1.0]\n[1.0, 1.0, 1.0]\nChosen: The answer is: 21\n"


def test_the_example_for_another_trainer(example, smollm2_tokenizer):
    """The wrong step has 10 of the 18 tokens after the first step. Its return is −0.36, and the last step's +0.44."""
    right, wrong = example("other_trainer.py").out.splitlines()[1:]
    assert (right, wrong) == ("[('<|im_end|>', 1.0)]", "[('\\n', 0.36), ('\\n', -0.8), ('<|im_end|>', 0.44)]")


def test_token_rewards_fall_on_each_steps_last_token_however_the_ids_are_padded():
    tokenizer = new_tokenizer()
    ids = [*tokenizer.encode("#1 1\n#2", add_special_tokens=False), tokenizer.eos_token_id]
    scores, expected = [[0.2, 0.1]] * 2, [0, 0, -0.3, 0, 1 - 0.4]
    assert mshep_rl.token_rewards(tokenizer, [ids], scores[:1], "clip", correct=[True])[0] == pytest.approx(expected)
    padded, mask = np.array([[*ids, 5], [5, *ids]]), np.array([[1] * 5 + [0], [0] + [1] * 5])
    rewards = mshep_rl.token_rewards(tokenizer, padded, scores, "clip", mask=mask, correct=[True, True])
    assert rewards == pytest.approx(np.array([[*expected, 0], [0, *expected]]))
    with pytest.raises(ConfigError, match="needs its mask"):
        mshep_rl.token_rewards(tokenizer, padded, scores)
    with pytest.raises(ConfigError, match="needs `correct`"):
        mshep_rl.token_rewards(tokenizer, [ids] * 2, scores, "clip")
    with pytest.raises(RewardError, match="1 step scores for 2 steps"):
        mshep_rl.token_rewards(tokenizer, [ids], [[0.5]], correct=[True])


SCRIPT = """
import functools, pathlib, re
import helper
from mshep_rl.user_code import name_for_other_processes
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
