"""Work that was saved before tasks had a `step_version` goes on with the steps that it had."""

import json
from pathlib import Path

import gymnasium
import pytest

import mshep_rl
from mshep_rl import config, split_steps
from mshep_rl.data import write_jsonl
from mshep_rl.experiments.ablation import Ablation, as_begun
from mshep_rl.gym.wrappers import PrmReward
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.ppo.checks.inputs import check_reward_models
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.openrlhf.checkpoints import check_resume
from mshep_rl.scoring.card import load_card
from tests.helpers import stage_of, unpack_saved

STEPS = ["### Start\n", "1 +2 = 3\n", "---\n", "The answer is: 3"]
PROBLEM = {"problem": "Start 1 #1 wins 2 ?", "answer": "3"}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    unpack_saved(2, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        ("line", STEPS),
        ("paragraph", ["<code>\na\n\n", "b\n</code>\n\n", "---"]),
        ("marker", ["Step 1: a\n步骤2：b\n", "Step 3:\n", "Step 4: c"]),
        ("reasoning", ["### A\n\na[/THINK]b\n\n---\n\n", "**解答**\n\n", "c</think>\n\n", "### Solution"]),
    ],
)
def test_version_1_cuts_as_the_earlier_releases_did(rule, steps):
    assert split_steps("".join(steps), rule, version=1) == steps != split_steps("".join(steps), rule)


def test_a_record_keeps_its_steps_and_labels(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [PROBLEM | {"steps": STEPS, "labels": [True, True, False, False]}])
    (row,) = mshep_rl.read_solutions(tmp_path / "a.jsonl", task="lab")
    assert (row.steps, row.labels) == (STEPS, [True, True, False, False])


def test_a_saved_prm_scores_a_whole_response_as_it_did_unless_the_task_sets_the_version(saved):
    expected = mshep_rl.load_scorer("run/prm").score([(PROBLEM["problem"], STEPS)])[0]
    rows = [PROBLEM | {"response": "".join(STEPS)}]
    for task in (None, "lab"):
        assert mshep_rl.score("run/prm", rows, task)[0].step_scores == pytest.approx(expected)
    assert len(mshep_rl.score("run/prm", rows, {"step_version": 2})[0].step_scores) == 2


def test_gymnasium_sends_a_saved_prm_the_steps_that_it_knows(saved):
    env = PrmReward(gymnasium.make("mshep_rl:MathSteps-v0", task="lab"), "run/prm")
    env.reset(options=PROBLEM)
    assert env.step("".join(STEPS))[-1]["steps"] == STEPS


def test_a_new_prm_and_a_released_one_get_todays_steps(untrained_reward_models):
    for name in (untrained_reward_models["prm"], "skywork-o1-open-prm-7b"):
        assert len(load_card(name).split("".join(STEPS))) == 2


@pytest.mark.parametrize("defaults", [{}, {"defaults": 2}])
def test_a_resumed_run_labels_and_trains_on_the_steps_that_it_began_with(saved, defaults):
    config.save(config.read_yaml(Path("run/config.yaml")) | defaults, Path("run/config.yaml"))
    for recipe in (load_recipe("recipe.yaml", out=Path("run")), load_recipe("run/config.yaml")):
        assert [stage_of(recipe, name).task.split("".join(STEPS)) for name in ("label", "ppo")] == [STEPS] * 2
    config.save(recipe.as_saved(), Path("run/config.yaml"))
    assert load_recipe("recipe.yaml", out=Path("run")).task.step_version == 1
    assert load_recipe("recipe.yaml", ["task.step_version=2"], Path("run")).task.step_version == 2
    assert load_recipe("recipe.yaml", out=Path("new")).task.step_version == 2


def test_all_arms_of_a_resumed_ablation_cut_alike(tmp_path):
    ablation = Ablation(recipe="lab", seeds=[0], arms={"begun": {}, "waiting": {"label.n": 2}})
    assert as_begun(ablation, tmp_path).recipe_for("waiting", 0).task.step_version == 2
    begun = ablation.recipe_for("begun", 0).as_saved()
    del begun["task"]["step_version"]
    (tmp_path / "begun/seed-0").mkdir(parents=True)
    config.save(begun, tmp_path / "begun/seed-0/config.yaml")
    resumed = as_begun(ablation, tmp_path)
    config.save(resumed, tmp_path / "ablation.yaml")
    config.save(resumed.recipe_for("begun", 0).as_saved(), tmp_path / "begun/seed-0/config.yaml")
    assert as_begun(ablation, tmp_path).recipe_for("waiting", 0).task.step_version == 1


def launcher_rewards(flags):
    common = (
        "--mshep.env lab --actor.model_name_or_path model --data.prompt_dataset train.jsonl --data.label_key answer"
    )
    return read_flags(f"{common} --vllm.num_engines 1 --ckpt.output_dir out {flags}".split()).rewards


def test_the_launcher_sends_a_saved_prm_the_steps_that_it_knows(saved):
    assert check_reward_models(launcher_rewards("--mshep.prm run/prm")).rollout.task.split("".join(STEPS)) == STEPS


def test_a_launchers_checkpoint_resumes_with_the_steps_that_it_began_with(saved):
    begun = launcher_rewards("--mshep.prm oracle").describe()
    del begun["task"]["step_version"]
    Path("out").mkdir()
    Path("out/rewards.json").write_text(json.dumps(begun))
    resumed = launcher_rewards("--mshep.prm oracle --ckpt.load_enable")
    assert resumed.rollout.task.step_version == 1 and check_resume(begun, resumed.describe(), "ckpt") is None
    assert launcher_rewards("--mshep.prm oracle").rollout.task.step_version == 2
