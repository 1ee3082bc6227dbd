"""A recipe's audit stops it before PPO if the PRM cannot be trusted."""

import pytest

from mshep_rl.auditing.results import verdict
from mshep_rl.errors import ConfigError, RunError
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.checks import as_trial
from mshep_rl.pipeline.plan import Plan, plan, until
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.run_folder import RunFolder
from tests.helpers import stage_of

AT_CHANCE = {"auc": {"mean": 0.52, "interval": [0.48, 0.56]}}
ALL_WRONG = {"auc": {"mean": None, "interval": None}}
GOOD = {"auc": {"mean": 0.9, "interval": [0.85, 0.95]}}
BEHIND_THE_VOTE = GOOD | {"best_of_n": 0.8, "self_consistency": 0.81}


class StartedError(Exception):
    pass


@pytest.fixture(autouse=True)
def no_real_stage(monkeypatch):
    def start(command, *_, **__):
        raise StartedError(command[-1])

    monkeypatch.setattr(runner, "supervised", start)
    monkeypatch.setattr(runner.checks, "_check_stages", lambda *_: None)
    monkeypatch.setattr(runner, "collect", lambda *_: {})


def audited(root, recipe, prm):
    """Leaves a folder that has finished every stage before PPO."""
    passed, text = verdict({"prm": {"against": "outcomes", "problems_with_good": 50, "problems_with_bad": 50} | prm})
    folder = RunFolder(root, recipe)
    with folder.opened():
        for stage in until(plan(recipe), "audit"):
            settings = folder.begin(stage)
            for file in ("train", "validation", "test", "solutions", "labels"):
                (folder.partial(stage.name) / f"{file}.jsonl").write_text("")
            folder.finish(stage.name, settings, Outcome(report={"passed": passed, "verdict": text}))


@pytest.mark.parametrize("prm", [AT_CHANCE, ALL_WRONG])
def test_it_stops_each_time_and_says_how_to_go_on_which_reruns_nothing(prm, tmp_path):
    audited(tmp_path, load_recipe("lab"), prm)
    for _ in range(2):
        with pytest.raises(RunError, match=r"PPO was not started.*ignore_audit=true"):
            runner.run(load_recipe("lab"), tmp_path)
    assert not (tmp_path / "ppo.partial").exists()
    with pytest.raises(StartedError, match="ppo"):
        runner.run(load_recipe("lab", ["ignore_audit=true"]), tmp_path)


@pytest.mark.parametrize(
    ("keys", "prm"),
    [([], GOOD), ([], BEHIND_THE_VOTE), (["ppo.shaping=outcome"], AT_CHANCE), (["ppo.oracle=true"], AT_CHANCE)],
)
def test_ppo_starts_if_the_prm_beats_chance_or_is_not_used(keys, prm, tmp_path):
    audited(tmp_path, recipe := load_recipe("lab", keys), prm)
    with pytest.raises(StartedError, match="ppo"):
        runner.run(recipe, tmp_path)


def test_only_the_smoke_recipe_and_a_trial_go_on_by_themselves():
    recipes = load_recipe("lab"), load_recipe("smollm2-gsm8k"), as_trial(load_recipe("lab", ["method=sft"]))
    assert [recipe.ignore_audit for recipe in recipes] == [False, True, True]


def test_a_given_prm_that_does_not_suit_the_shaping_is_refused_before_any_stage(untrained_reward_models, tmp_path):
    recipe = load_recipe("lab", [f"given.prm={untrained_reward_models['prm']}", "ppo.shaping=implicit"])
    preview = Plan(recipe).preview(tmp_path, set())
    stage_of(recipe, "audit").check(preview)
    with pytest.raises(ConfigError, match="gives probabilities, not log-ratios"):
        preview.refusals.raise_all()
