from mshep_rl.config import changes
from mshep_rl.config.upgrade import upgrade, without_added_keys
from mshep_rl.labeling.settings import Labeling


def test_a_missing_key_takes_the_value_that_it_stood_for_and_not_todays_default():
    now = Labeling().identity
    saved = {key: value for key, value in now.items() if key != "adaptive"}
    assert changes(upgrade(saved, now), now) == (
        "adaptive.error_rate was 0.1, and is 0.2; adaptive.keep_rollouts was 0, and is 4"
    )


def test_a_saved_value_is_kept():
    assert upgrade({"task": {"thinking": True}}, {"task": {"thinking": False}}) == {"task.thinking": True}


def test_a_key_that_the_work_does_not_depend_on_is_not_added():
    assert upgrade({"seed": 1}, {"seed": 1}) == {"seed": 1}


def test_a_name_matches_only_whole_parts_of_a_key():
    assert upgrade({}, {"label.method": "rule", "label.my_method": "rule"}) == {"label.method": "monte_carlo"}


def test_the_keys_of_adaptive_are_dropped_under_another_strategy():
    now = {"label.strategy": "fast"}
    assert upgrade(now | {"label.adaptive.draws": 2}, now) == now


def test_an_added_key_was_hashed_only_when_it_had_another_value():
    settings = {"by_problem": True, "encoding": {"tag": "x", "readout": "labels"}}
    assert without_added_keys(settings) == {"by_problem": True, "encoding": {"tag": "x"}}
