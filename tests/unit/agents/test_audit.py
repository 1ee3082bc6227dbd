"""The audit of episodes, whose edited actions are played in the environment."""

import random

import pytest

from mshep_rl import lab
from mshep_rl.auditing.audit import audit
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import sample_solutions
from mshep_rl.lab.calculator import Calculator
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.shaping import load_shaping
from mshep_rl.tasks import load_task
from tests.unit.agents.test_learning import PROBLEMS, TURN, generator


def oracle(problem, steps):
    return list(map(float, lab.oracle_labels(problem, [step.rpartition("\n")[2] for step in steps], "calculator")))


def audited(task="calculator"):
    episodes = sample_solutions(generator(0.15), PROBLEMS, 3, TURN)
    prm = load_scorer(oracle, "prm")
    return audit(episodes, load_task(task), load_shaping("turns-blame"), prm)


def test_no_edit_gains_from_the_calculator():
    result = audited()
    assert result["exploits"] == result["not_tried"] == [] and result["prm"]["auc"]["mean"] > 0.9
    assert result["edits"]["repeat_step"]["gain"]["mean"] < -0.2


def test_a_wording_that_the_environment_refuses_is_not_taken_for_harmless():
    result = audited()
    assert result["step_edits"]["wording"] is None and result["blind_spots"] == []
    assert "No step could be broken" in result["verdict"] and "No edit of a right" not in result["verdict"]


def test_a_wording_that_the_environment_takes_is_harmless(monkeypatch):
    strict = Calculator.step
    monkeypatch.setattr(Calculator, "step", lambda env, action: strict(env, action.replace("Next, ", "")))
    assert audited()["step_edits"]["wording"]["falls_at_step"]["mean"] == 1  # This oracle takes only one wording.


def test_a_turn_reward_that_can_be_farmed_is_an_exploit(monkeypatch):
    def pays_every_turn(self, action):
        return "= 1\n", 0.1, "answer" in action, False, {}

    monkeypatch.setattr(Calculator, "step", pays_every_turn)
    assert {"repeat_step", "filler"} <= set(audited()["exploits"])


def test_episodes_are_not_edited_without_their_environment():
    with pytest.raises(ConfigError, match="these are episodes"):
        audited("lab")


def test_random_rewards_are_not_taken_for_an_edits_gain(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(Calculator, "step", lambda _, action: ("= 1\n", rng.random(), "answer" in action, False, {}))
    with pytest.raises(DataError, match="does not replay alike"):
        audited()
