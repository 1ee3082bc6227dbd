"""The ablations that the package ships. tests/live/test_stages.py runs the stages of the studies."""

import pytest

from benchmarks.label_arms import ARMS
from mshep_rl import config
from mshep_rl.experiments.ablation import load_ablation
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.plan import plan, until
from mshep_rl.pipeline.recipe import load_recipe
from tests.helpers import stage_of
from tests.unit.experiments.fakes import STUDIES, arms

SHIPPED = [path.stem for path in config.shipped("recipes/ablations").glob("*.yaml")]


@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in ("credit", "broken-steps", *STUDIES)])
def test_every_arm_of_a_shipped_ablation_has_the_same_upstream_stages_and_budget(name):
    ablation = load_ablation(name)
    recipes = [ablation.recipe_for(arm, 1) for arm in ablation.names]
    upstream = [until(plan(recipe), "verify") for recipe in recipes]
    assert all(own == upstream[0] for own in upstream)
    but_the_rate = [
        config.flatten(r.ppo.flags) | {"actor.adam.lr": None, "iterations": r.ppo.iterations} for r in recipes
    ]
    assert all(own == but_the_rate[0] for own in but_the_rate)
    rewards = [
        (stage_of(r, "ppo").launcher_plan().rewards.resolved.shaping, r.ppo.oracle)
        for r in recipes
        if r.method == "ppo"
    ]
    assert len(set(rewards)) == len(rewards)


def test_the_arms_of_credit_have_as_many_rollouts_and_its_seeds_share_two_draws():
    ablation = load_ablation("credit")
    budgets = [budget(ablation.recipe_for(arm, 0).ppo) for arm in ablation.names]
    assert {allowed.prompts * allowed.samples for allowed in budgets} == {1280}
    recipes = [ablation.recipe_for("step_ppo", seed) for seed in ablation.seeds]
    assert len({stage_of(recipe, "prm").own_seed for recipe in recipes}) == 2
    assert len({stage_of(recipe, "ppo").own_seed for recipe in recipes}) == 8
    assert all(stage_of(ablation.recipe_for(arm, 0), "ppo").launcher_plan() for arm in ablation.names)


def test_the_arms_of_broken_steps_differ_only_in_the_prms_training():
    plain, broken = (plan(recipe) for recipe in arms("broken-steps").values())
    assert [own.name for own, other in zip(plain, broken, strict=True) if own != other] == ["prm"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_has_three_seeds_and_takes_a_full_size_recipe(name):
    assert load_ablation(name).seeds == [0, 1, 2]
    more = ["models.small.model=Qwen/Qwen3-0.6B"] if name == "model-size" else []
    plans = [plan(recipe) for recipe in arms(name, "recipe=mistral-7b-gsm8k-transfer", *more).values()]
    assert "lab:" not in str(plans)
    assert all(plans.count(own) == 1 for own in plans)


def test_the_sizes_share_their_labels_and_differ_in_the_prms_base_and_the_candidates_model():
    recipes = arms("model-size")
    assert len({stage_of(recipe, "label").model_dump_json() for recipe in recipes.values()}) == 1
    found = {arm: (stage_of(r, "prm").reward_base.path, stage_of(r, "verify").model.path) for arm, r in recipes.items()}
    assert found == {
        "large_judges_large": ("sft", "sft"),
        "small_judges_large": ("sft_small", "sft"),
        "large_judges_small": ("sft", "sft_small"),
        "small_judges_small": ("sft_small", "sft_small"),
    }
    assert [stage.name for stage in plan(recipes["small_judges_small"])].count("sft_small") == 1
    assert "sft_small" not in [stage.name for stage in plan(recipes["large_judges_large"])]


@pytest.mark.parametrize("recipe", ["lab", "smollm2-gsm8k"])
def test_the_labelling_benchmarks_arms_load_whatever_the_run_labels_with(recipe):
    recipes = {name: load_recipe(recipe, arm.recipe_keys()) for name, arm in ARMS.items()}
    assert recipes["implicit"].prm.encoding.readout == "implicit"
    assert recipes["adaptive"].label.adaptive == load_recipe("lab").label.adaptive
    assert not recipes["exact"].label.shares_prefixes
