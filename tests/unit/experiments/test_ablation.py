import json

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.experiments.ablation import arm_recipe, dry_run, load_ablation
from mshep_rl.pipeline.plan import plan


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


def test_arms_that_a_recipe_makes_equal_are_warned_of(tmp_path, caplog):
    keys = ["seeds=[0]", "data.train_problems=50", "label.problems=5", "arms.idle={models.unused.unseen: true}"]
    dry_run(load_ablation("completer", keys), tmp_path)
    assert caplog.text.count("have the same stages") == 1 and "The arms seen and idle" in caplog.text
