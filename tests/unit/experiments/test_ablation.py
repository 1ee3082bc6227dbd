import json
from importlib import util

import pytest
from matplotlib.colors import to_hex

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.experiments.ablation import arm_recipe, load_ablation
from mshep_rl.experiments.comparison import compare, rollouts_to_reach
from mshep_rl.experiments.report.figures import learning_curves
from mshep_rl.experiments.tables import arms_table, costs_table
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.plan import plan, until
from tests.helpers import mshep, stage_of
from tests.unit.experiments.test_studies import STUDIES

SHIPPED = [path.stem for path in config.shipped("recipes/ablations").glob("*.yaml")]


@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in ("credit", *STUDIES)])
def test_every_arm_of_a_shipped_ablation_has_the_same_upstream_stages_and_budget(name):
    ablation = load_ablation(name)
    recipes = [ablation.recipe_for(arm, 1) for arm in ablation.names]
    upstream = [until(plan(recipe), "verify") for recipe in recipes]
    assert all(own == upstream[0] for own in upstream)
    but_the_rate = [
        config.flatten(r.ppo.flags) | {"actor.adam.lr": None, "iterations": r.ppo.iterations} for r in recipes
    ]
    assert all(own == but_the_rate[0] for own in but_the_rate)
    paid = [
        (stage_of(r, "ppo").launcher_plan().rewards.resolved.shaping, r.ppo.oracle)
        for r in recipes
        if r.method == "ppo"
    ]
    assert len(set(paid)) == len(paid)


def test_the_arms_of_credit_have_as_many_rollouts_and_its_seeds_share_two_draws():
    ablation = load_ablation("credit")
    budgets = [budget(ablation.recipe_for(arm, 0).ppo) for arm in ablation.names]
    assert {allowed.prompts * allowed.samples for allowed in budgets} == {1280}
    recipes = [ablation.recipe_for("step_ppo", seed) for seed in ablation.seeds]
    assert len({stage_of(recipe, "prm").own_seed for recipe in recipes}) == 2
    assert len({stage_of(recipe, "ppo").own_seed for recipe in recipes}) == 8
    assert all(stage_of(ablation.recipe_for(arm, 0), "ppo").launcher_plan() for arm in ablation.names)


def test_overrides_reach_the_ablation_or_every_arms_recipe():
    ablation = load_ablation(
        "orm-vs-step", ["seeds=[4]", "arms.rft=null", "arms.mine={ppo.shaping: progress}", "prm.lr=1e-2"]
    )
    assert (ablation.seeds, "rft" in ablation.names) == ([4], False)
    recipe = ablation.recipe_for("mine", 4)
    assert (recipe.seed, recipe.prm.lr, recipe.ppo.shaping.step.transforms[0].type) == (4, 0.01, "progress")


@pytest.mark.parametrize(
    "keys",
    [
        *([f"{at}ppo.shaping.kl.coef=0.2", f"{at}sft={{steps: 7}}"] for at in ("", "shared.", "arms.orm_ppo.")),
        ["arms.orm_ppo={ppo.shaping.kl.coef: 0.2, ppo: {shaping: orm}, sft: {steps: 7}}"],
    ],
)
def test_a_key_reaches_an_arm_and_leaves_its_siblings_however_it_is_spelled(keys):
    recipe = load_ablation("orm-vs-step", keys).recipe_for("orm_ppo", 0)
    assert (recipe.policy, recipe.ppo.shaping.kl.coef, recipe.sft.steps, recipe.sft.lr) == ("orm_ppo", 0.2, 7, 4e-3)


def test_the_later_of_two_spellings_wins(tmp_path):
    files = {
        "base": {"extends": "shaping", "shared": {"sft": {"lr": 0.5}, "sft.steps": 1}},
        "mine": {"extends": "base.yaml", "shared": {"sft": {"steps": 2}, "ppo": {"iterations": 30}}},
    }
    files["mine"]["arms"] = {"clip": {"ppo": {"shaping": "progress"}}}
    for name, tree in files.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(tree))
    keys = ["ppo.iterations=2", "ppo={iterations: 3}", "ppo.iterations=4", "arms.clip.ppo.shaping=orm"]
    recipe = load_ablation(str(tmp_path / "mine.yaml"), keys).recipe_for("clip", 0)
    assert (recipe.sft.lr, recipe.sft.steps, recipe.ppo.iterations, recipe.policy) == (0.5, 2, 4, "orm_ppo")


def test_a_key_reaches_only_its_own_arm_of_two_that_share_an_anchor():
    ablation = load_ablation("orm-vs-step", ["arms={orm_ppo: &same {prm.lr: 0.1}, b: *same}", "arms.b.prm.lr=0.2"])
    assert [ablation.recipe_for(arm, 0).prm.lr for arm in ablation.names] == [0.1, 0.2]


def test_a_shared_key_may_not_turn_a_baseline_into_step_ppo():
    ablation = load_ablation("orm-vs-step", ["ppo.shaping.step.weight=0.5"])
    assert ablation.recipe_for("step_ppo", 0).ppo.shaping.step.weight == 0.5
    for arm in ("orm_ppo", "outcome_ppo"):
        with pytest.raises(ConfigError, match=f"step.weight would turn the arm {arm} from {arm} into step_ppo"):
            ablation.recipe_for(arm, 0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seeds=[1,1]", "twice"),
        ("seed=1", "set `seeds`"),
        ("baseline=best", "baseline must be"),
        ("arms={../up: {}}", "arms"),
        ("prm.rl=1", "the arm sft: .*did you mean prm.lr"),
    ],
)
def test_a_bad_ablation_is_refused_by_name(override, message):
    with pytest.raises(ConfigError, match=message):
        load_ablation("orm-vs-step", [override]).recipe_for("sft", 0)


def run(policy, accuracy):
    verification = {"prm": 0.9, "orm": 0.7, "self_consistency": 0.5}
    return {"policy": policy, "greedy": {"sft": 0.1, policy: accuracy}, "verification": verification}


def test_differences_are_paired_by_seed_and_a_failed_seed_is_left_out():
    outcomes = {("orm", k): run("orm_ppo", value) for k, value in enumerate([0.2, 0.5, 0.8])}
    outcomes |= {("step", 0): run("step_ppo", 0.3), ("step", 1): "it broke", ("step", 2): run("step_ppo", 0.92)}
    results = compare(["step", "orm"], [0, 1, 2], outcomes, "orm", 0.8)
    step, orm = results["arms"].values()
    assert (step["greedy"], step["failed"], step["reward_model"]["best_of_n"]) == (
        [0.3, None, 0.92],
        {"1": "it broke"},
        [0.9, None, 0.9],
    )
    assert orm["interval"] == pytest.approx([0.5 - 4.3027 * 0.3 / 3**0.5, 0.5 + 4.3027 * 0.3 / 3**0.5], abs=1e-4)
    assert step["difference"]["interval"] == pytest.approx([0.11 - 0.12706, 0.11 + 0.12706], abs=1e-4)
    assert arms_table(results)[1][0][3:] == ("30.0, failed, 92.0", "+11.0 ±12.7")
    assert costs_table(results)[1][0] == ("step", "not reached", "–", "90.0", "50.0")


def test_every_arm_has_a_line_of_its_own():
    rows = [{"mshep/accuracy": 0.5, "rollout/num_samples": 8}]
    lines = learning_curves({str(arm): [rows] for arm in range(12)}).axes[0].lines
    assert len({(to_hex(line.get_color()), line.get_linestyle()) for line in lines}) == 12


def test_one_lucky_batch_does_not_reach_the_target():
    assert rollouts_to_reach(0.8, [0.1, 0.9, 0.5, 0.8, 0.8, 0.9, 0.1], rollouts=70) == 60
    assert rollouts_to_reach(0.8, [0.1, 0.9, 0.5], rollouts=30) is None


def test_mshep_list_and_doctor(monkeypatch):
    names = json.loads(mshep("list --json").stdout)
    assert "orm-vs-step" in names["recipes/ablations"] and "math-shepherd-mistral-7b-prm" in names["reward_models"]
    assert json.loads(mshep("doctor --json").stdout)["missing"] == {}
    monkeypatch.setattr(
        util, "find_spec", lambda name, real=util.find_spec: None if name == "torchdata" else real(name)
    )
    assert "needs torchdata" in (said := mshep("doctor").stdout) and "pip install" in said


@pytest.mark.parametrize("spelled", ["𝑥 🙂", "\\ud835\\udc65 \\ud83d\\ude42"])
def test_an_arm_keeps_every_character_of_a_prompt(spelled):
    ablation = load_ablation("orm-vs-step", [f'task.prompt="{spelled} {{problem}}"'])
    assert ablation.recipe_for("sft", 0).task.prompt == "𝑥 🙂 {problem}"


@pytest.mark.parametrize(
    ("arm", "stages"),
    [
        ("outcome_ppo", "data sft ppo evaluate"),
        ("rft", "data sft rollouts rft evaluate"),
        ("orm_ppo", "data sft sample orm verify ppo evaluate"),
        ("step_ppo", "data sft sample label prm verify audit ppo evaluate"),
        ("sft", "data sft sample label prm orm verify audit evaluate"),
    ],
)
def test_an_arm_has_only_the_stages_that_it_needs(arm, stages, tmp_path):
    recipe = arm_recipe(load_ablation("orm-vs-step", ["verify_policy=false"]), arm, 0, tmp_path)
    assert [stage.name for stage in plan(recipe)] == stages.split()
