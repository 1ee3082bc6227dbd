"""The recipe keys and the tables behind the shipped studies. tests/live/test_stages.py runs their stages."""

import pytest

from benchmarks.label_arms import ARMS
from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.experiments import tables
from mshep_rl.experiments.ablation import dry_run, load_ablation
from mshep_rl.experiments.comparison import compare
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.plan import Plan, plan
from mshep_rl.pipeline.recipe import load_recipe
from tests.helpers import stage_of

STUDIES = ("completer", "data-size", "model-size", "retrain", "transfer")


def arms(name, *overrides):
    ablation = load_ablation(name, overrides)
    return {arm: ablation.recipe_for(arm, 0) for arm in ablation.names}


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


def test_checks_and_estimates_see_a_further_models_own_size(tmp_path):
    recipe = arms("model-size")["small_judges_large"]
    preview = Plan(recipe).preview(tmp_path, set())
    assert [preview.config(stage_of(recipe, name).output).hidden_size for name in ("sft", "sft_small")] == [64, 32]


def test_a_further_model_is_tuned_once_for_all_rounds_and_taken_as_it_is_without_sft():
    keys = ["models.other.model=my-model", "reward_base=other"]
    recipe = load_recipe("smollm2-gsm8k", [*keys, "rounds=2"])
    assert stage_of(recipe, "prm").reward_base == stage_of(recipe, "prm_2").reward_base
    assert stage_of(load_recipe("smollm2-gsm8k", [*keys, "sft=null"]), "prm").reward_base == "my-model"


def test_retraining_comes_after_the_policy_and_changes_only_the_last_verification():
    first, again = arms("retrain").values()
    assert all(stage in plan(again) for stage in plan(first)[:-1])
    assert [stage.name for stage in plan(again)][-6:-2] == ["ppo", "sample_2", "label_2", "prm_2"]
    assert stage_of(again, "sample_2").model.path == stage_of(again, "label_2").completer.path == "ppo"
    before, after = (stage_of(recipe, "verify_policy") for recipe in (first, again))
    assert (before.scorers["prm"].path, after.scorers["prm"].path) == ("prm", "prm_2")
    assert before.own_seed == after.own_seed


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("retrain=true", "retrain needs verify_policy"),
        ("retrain=true verify_policy=true given.labels=labels.jsonl", "from its own samples"),
        ("model=my-model models.small.model=lab:small", "set it to a model for your task"),
        ("model=my-model sft=null models.new.unseen=true", "unseen needs sft"),
        ("reward_base=lab:small", "give it as models.NAME.model"),
        ("verify_model=my-model", "needs method=sft"),
        ("model=lab:small sft=null", "untrained"),
        ("models.new.unseen=true label.completer=new label.engine.url=http://127.0.0.1:1/v1", "that this run makes"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        load_recipe("lab", keys.split())


def test_a_completer_that_may_see_no_problem_is_refused_before_any_stage(tmp_path):
    with pytest.raises(MshepError, match="sft_unseen has no problem left"):
        runner.check(arms("completer", "data.train_problems=100")["unseen"], tmp_path)


def result(prm, solutions):
    verification = {"prm": prm, "orm": 0.6, "self_consistency": 0.5}
    return {
        "policy": "sft",
        "greedy": {"sft": 0.4},
        "validation": {"greedy": {"sft": 0.4}},
        "verification": verification,
        "sampling": {"distinct": solutions},
        "tests": {"longer": {"greedy": {"sft": 0.1}, "verification": verification | {"prm": prm / 2}}},
    }


def test_the_margins_are_paired_by_seed_and_leave_out_a_seed_that_failed():
    outcomes = {("much", 0): result(0.9, 900), ("much", 1): result(0.7, 700), ("much", 2): "it failed"}
    outcomes |= {("little", seed): result(prm, 10) for seed, prm in enumerate((0.8, 0.6, 0.7))}
    results = compare(["much", "little"], [0, 1, 2], outcomes, None, 0.8)
    rows = {name: cells for name, *cells in tables.margins_table(results)[1]}
    assert rows["little"] == ["70.0 ±24.8", "+20.0 ±24.8", "+10.0 ±24.8", "-10.0 ±0.0"]
    assert (rows["little on longer"][-1], rows["much"][-1]) == ("-5.0 ±0.0", "")
    assert [row[:2] for row in tables.labels_table(results)[1]] == [("much", "800"), ("little", "10")]


def test_arms_with_one_policy_are_summed_up_by_their_verifiers_even_if_a_seed_failed():
    outcomes = {("a", 0): result(0.9, 9), ("a", 1): result(0.1, 1), ("b", 0): result(0.4, 9), ("b", 1): "it failed"}
    results = compare(["a", "b"], [0, 1], outcomes, None, 0.8)
    assert "from the ORM's by" in tables.finding(results) and "-20.0 points for b," in tables.finding(results)
    assert not tables.labels_table(results)[1]
    for run in (outcomes["a", 0], outcomes["a", 1], outcomes["b", 0]):
        del run["verification"]["orm"], run["tests"]
    results = compare(["a", "b"], [0, 1], outcomes, None, 0.8)
    assert tables.finding(results) == "The PRM's best of N differs from that of a by -50.0 points for b."


def test_another_models_candidates_are_not_credited_to_the_sft_model():
    results = result(0.9, 9) | {"verify_model": "small", "problems": {"validation": 1, "test": 1}, "tests": {}}
    assert [row[0].partition(",")[0] for row in tables.run_table(results)[1]] == ["SFT", "small", "small", "small"]


def test_arms_that_a_recipe_makes_equal_are_warned_of(tmp_path, caplog):
    keys = ["seeds=[0]", "data.train_problems=50", "label.problems=5", "arms.idle={models.unused.unseen: true}"]
    dry_run(load_ablation("completer", keys), tmp_path)
    assert caplog.text.count("have the same stages") == 1 and "The arms seen and idle" in caplog.text


@pytest.mark.parametrize("recipe", ["lab", "smollm2-gsm8k"])
def test_the_labelling_benchmarks_arms_load_whatever_the_run_labels_with(recipe):
    recipes = {name: load_recipe(recipe, arm.recipe_keys()) for name, arm in ARMS.items()}
    assert recipes["implicit"].prm.encoding.readout == "implicit"
    assert recipes["adaptive"].label.adaptive == load_recipe("lab").label.adaptive
    assert not recipes["exact"].label.shares_under("exact")
