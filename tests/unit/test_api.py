"""`import mshep_rl`, and the examples that need no PPO."""

import ast
import inspect
import re
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import mshep_rl
from mshep_rl import api
from mshep_rl.errors import ConfigError
from mshep_rl.generation.sampling import Sample
from mshep_rl.labeling.strategies import MonteCarloSettings
from mshep_rl.training.settings import OrmTraining, PrmTraining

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


def test_type_checkers_see_the_names_that_are_offered():
    tree = ast.parse(Path(mshep_rl.__file__).read_bytes())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "mshep_rl" in node.module]
    seen = {(node.module, alias.asname) for node in imports for alias in node.names}
    assert seen == {(f"mshep_rl.{module}", name) for module, own in mshep_rl._NAMES_BY_MODULE.items() for name in own}


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (api.sample, Sample.model_fields.keys() - {"problems"}),
        (api.label, MonteCarloSettings.model_fields.keys() - {"completer"}),
        (api.train_rm, PrmTraining.model_fields.keys() | OrmTraining.model_fields.keys()),
    ],
)
def test_a_signature_has_the_keys_of_its_settings_and_no_default_of_its_own(function, keys):
    parameters = inspect.signature(function).parameters
    assert {name for name, parameter in parameters.items() if parameter.default is api.DEFAULT} == keys


@pytest.mark.parametrize("function", [api.run, api.sample, api.label, api.train_rm, api.score, api.rerank])
def test_a_docstring_lists_each_argument_and_shows_a_call(function):
    listed = ", ".join(re.findall(r"^    ([\w, ]+): ", inspect.getdoc(function), re.MULTILINE)).split(", ")
    assert sorted(listed) == sorted(inspect.signature(function).parameters)
    assert f"mshep_rl.{function.__name__}(" in function.__doc__


def test_only_the_keys_that_were_given_count_as_set(monkeypatch):
    monkeypatch.setattr(api, "label_in_memory", lambda completer, rows, settings, seed: settings)
    settings = api.label("model", [], "lab", strategy="adaptive", judge={"chat": False})
    assert settings.model_fields_set == {"strategy", "judge"}


@pytest.mark.parametrize("function", [api.sample, api.label, partial(api.train_rm, out="prm")])
def test_an_unknown_keyword_is_refused_with_a_suggestion(function):
    with pytest.raises(ConfigError, match=r"unknown key batchsize \(did you mean batch_size"):
        function("model", [], "lab", batchsize=1)


def test_a_key_of_the_other_kind_of_reward_model_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="unknown key every_step"):
        api.train_rm("model", [], out=tmp_path / "prm", every_step=True)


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
