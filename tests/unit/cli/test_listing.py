import json

import pytest

from mshep_rl.config import shipped
from mshep_rl.labeling.methods import METHODS
from tests.helpers import mshep


@pytest.fixture(scope="module")
def listed():
    return json.loads(mshep("list --json").stdout)


@pytest.mark.parametrize("folder", ["recipes", "recipes/shaping"])
def test_every_shipped_file_says_when_to_use_it(listed, folder):
    for file in shipped(folder).glob("*.yaml"):
        use = listed["uses"][folder][file.stem]["use"]
        assert 0 < len(use) <= 100, f"start {file} with `# Use: ...` or `# Shows a hack: ...`, of up to 100 characters"


def test_every_labeller_says_when_to_use_it(listed):
    for name, method in METHODS.items():
        assert listed["uses"]["labellers"][name]["use"] == vars(method)["use"]


def test_each_name_is_printed_with_its_line_and_a_hack_is_marked(listed):
    lines = [line.split(maxsplit=1) for line in mshep("list").stdout.splitlines()]
    uses = listed["uses"]["recipes/shaping"]
    assert ["blame", uses["blame"]["use"]] in lines
    assert ["paper", f"SHOWS A HACK: {uses['paper']['use']}"] in lines


@pytest.mark.parametrize("folder", ["recipes", "recipes/ablations", "recipes/shaping", "envs", "reward_models"])
def test_json_lists_the_names_in_each_folder(listed, folder):
    assert listed[folder] == sorted(file.stem for file in shipped(folder).glob("*.yaml"))
