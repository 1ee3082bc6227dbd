"""The keys of all methods, put together, and what a new method gets by its row."""

import logging
import pickle

import pytest

from mshep_rl.data import read_solutions
from mshep_rl.errors import ConfigError
from mshep_rl.generation.engine import Generators
from mshep_rl.labeling import Label
from mshep_rl.labeling.interface import CommonSettings, Method, StepLabels
from mshep_rl.labeling.methods import METHODS
from mshep_rl.labeling.run import label_to_file
from mshep_rl.labeling.settings import with_methods
from mshep_rl.labeling.warnings import warn_of_settings
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import solution


class FirstStepsSettings(CommonSettings):
    good_steps: int = 1


class ByFirstSteps(Method):
    """A toy method, with a key, a count and a warning of its own."""

    settings: FirstStepsSettings

    def label_problem(self, solutions, models, ledger):
        ledger.own["guesses"] += len(solutions)
        return [StepLabels([k < self.settings.good_steps for k in range(len(row.steps))]) for row in solutions]

    def warn(self, ledger):
        logging.getLogger(__name__).warning("%d solutions were guessed.", ledger.own["guesses"])


@with_methods(METHODS | {"first_steps": ByFirstSteps})
class WithToy(Label):
    pass


def label_to(out, settings):
    return label_to_file(Generators([], Task()), [solution("a", "b", "#### 0")], settings, 0, out)


def test_a_new_method_labels_by_its_own_key(tmp_path):
    label_to(tmp_path / "out.jsonl", WithToy(method="first_steps", good_steps=2))
    assert read_solutions(tmp_path / "out.jsonl")[0].labels == [True, True, False]


def test_a_new_methods_count_is_reported_and_warned_of_also_after_resuming(tmp_path, caplog):
    for _ in range(2):
        assert label_to(tmp_path / "out.jsonl", WithToy(method="first_steps"))["guesses"] == 1
    assert caplog.text.count("1 solutions were guessed") == 2


def test_a_new_methods_key_counts_while_it_is_in_use(tmp_path):
    label_to(tmp_path / "out.jsonl", WithToy(method="first_steps"))
    with pytest.raises(ConfigError, match="good_steps was 1, and is 2"):
        label_to(tmp_path / "out.jsonl", WithToy(method="first_steps", good_steps=2))


def test_a_new_method_leaves_the_identity_of_saved_work_as_it_is():
    assert WithToy(good_steps=2).identity == Label().identity


def test_a_new_methods_key_is_named_where_it_has_no_effect(caplog):
    warn_of_settings(WithToy(good_steps=2))
    assert "`good_steps` has no effect with method=monte_carlo" in caplog.text


def test_a_new_method_may_be_a_part_of_another():
    assert "good_steps" in WithToy(method="consensus", consensus=["outcome", "first_steps"]).identity


def test_an_unknown_method_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"unknown method first_steps: use monte_carlo, outcome, .* or module:name"):
        Label(method="first_steps")


def test_the_settings_can_be_sent_to_a_worker():
    settings = Label(method="consensus", consensus=["rule", "outcome"])
    assert pickle.loads(pickle.dumps(settings)) == settings
