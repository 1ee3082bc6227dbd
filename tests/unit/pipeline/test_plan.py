import pytest

from mshep_rl.pipeline.plan import Plan, plan, worth_running
from mshep_rl.pipeline.recipe import load_recipe
from tests.helpers import stage_of
from tests.unit.experiments.fakes import arms


def test_each_round_starts_from_the_last_policy():
    stages = {stage.name: stage for stage in plan(load_recipe("lab", ["rounds=3"]))}
    assert {name: stages[name].needs - {"data"} for name in ("sample_3", "label_3", "prm_3", "ppo_3", "evaluate")} == {
        "sample_3": {"ppo_2"},
        "label_3": {"ppo_2", "sample_3"},
        "prm_3": {"ppo_2", "label_3"},
        "ppo_3": {"ppo_2", "prm_3"},
        "evaluate": {"sft", "ppo_3"},
    }


def test_a_further_model_is_tuned_once_for_all_rounds_and_taken_as_it_is_without_sft():
    keys = ["models.other.model=my-model", "reward_base=other"]
    recipe = load_recipe("smollm2-gsm8k", [*keys, "rounds=2"])
    assert stage_of(recipe, "prm").reward_base == stage_of(recipe, "prm_2").reward_base
    assert stage_of(load_recipe("smollm2-gsm8k", [*keys, "sft=null"]), "prm").reward_base == "my-model"


def test_checks_and_estimates_see_a_further_models_own_size(tmp_path):
    recipe = arms("model-size")["small_judges_large"]
    preview = Plan(recipe).preview(tmp_path, set())
    assert [preview.config(stage_of(recipe, name).output).hidden_size for name in ("sft", "sft_small")] == [64, 32]


def test_retraining_comes_after_the_policy_and_changes_only_the_last_verification():
    first, again = arms("retrain").values()
    assert all(stage in plan(again) for stage in plan(first)[:-1])
    assert [stage.name for stage in plan(again)][-6:-2] == ["ppo", "sample_2", "label_2", "prm_2"]
    assert stage_of(again, "sample_2").model.path == stage_of(again, "label_2").completer.path == "ppo"
    before, after = (stage_of(recipe, "verify_policy") for recipe in (first, again))
    assert (before.scorers["prm"].path, after.scorers["prm"].path) == ("prm", "prm_2")
    assert before.own_seed == after.own_seed


@pytest.mark.parametrize(
    ("defaults", "finished", "audits"),
    [(1, {"ppo", "evaluate"}, False), (1, {"ppo"}, True), (2, {"ppo", "evaluate"}, True)],
)
def test_only_an_earlier_releases_run_that_has_ended_goes_without_its_audit(defaults, finished, audits):
    recipe = load_recipe("lab", [f"defaults={defaults}"])
    assert ("audit" in [stage.name for stage in worth_running(plan(recipe), finished, recipe)]) == audits
