"""The recipes, tasks, shaping configs and launch scripts that the package ships."""

import shlex
import subprocess
from pathlib import Path

import pytest

from mshep_rl import config
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.sizes import gpus_needed
from mshep_rl.ppo.stack import FULL
from mshep_rl.runtime import machine
from mshep_rl.shaping import load_shaping
from mshep_rl.tasks import load_task
from tests.unit.pipeline.fakes import check_ppo, ppo_commands

PAPER_RATES = {"mistral": (5e-6, 1e-7), "llama2": (2e-5, 4e-7)}


def names(folder):
    found = sorted(path.stem for path in config.shipped(folder).glob("*.yaml"))
    assert found
    return found


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("name", names("recipes"))
def test_every_recipe_passes_openrlhfs_parser_and_checks(name, gpu, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: gpu)
    recipe = load_recipe(name, ["method=ppo", "search=null"])
    check_ppo(recipe)
    words = shlex.split(ppo_commands(recipe)[-1].replace("LONGEST_PROMPT_AND_RESPONSE", "512"))
    plan = read_flags(
        words[words.index("mshep_rl.train_ppo_ray") + 1 :], lambda _: recipe.task, lambda _: recipe.ppo.shaping
    )
    flags = plan.flags
    assert flags["data.max_samples"] == recipe.ppo.iterations * flags["rollout.batch_size"]
    if gpu:
        assert sum(gpus_needed(flags, recipe.ppo.reward_gpus or 0).values()) == (8 if "-7b-" in name else 1)
    assert (flags["algo.advantage.estimator"], flags["algo.kl.init_coef"]) == (
        ("reinforce", 0) if name == "smollm2-counting" else ("gae", 0.04)
    )
    assert (flags["algo.kl.use_loss"], flags["train.colocate_all"]) == (False, gpu)


@pytest.mark.parametrize("name", names("recipes"))
def test_every_recipe_labels_by_the_default_strategy_and_gives_the_launcher_nothing_to_warn_of(name):
    recipe = load_recipe(name, ["method=ppo", "search=null"])
    assert (recipe.label.strategy, check_ppo(recipe).warnings) == ("adaptive", [])


@pytest.mark.parametrize(
    ("name", "sft_lr", "ppo_lr"),
    [(f"{model}-7b-{task}", *rates) for task in ("gsm8k", "math") for model, rates in PAPER_RATES.items()],
)
def test_a_paper_recipe_has_the_papers_settings(name, sft_lr, ppo_lr):
    recipe = load_recipe(name)
    actor = recipe.ppo.flags["actor"]
    assert (recipe.sft.epochs, recipe.sft.lr, actor["adam"]["lr"]) == (3, sft_lr, ppo_lr)
    assert ppo_lr * actor["min_lr_ratio"] == pytest.approx(1e-8, abs=0)
    assert (recipe.sample.n, recipe.label.n, recipe.verify.n, recipe.prm.epochs, recipe.prm.lr) == (15, 8, 256, 1, 1e-6)


def test_the_counting_recipe_rewards_the_answer_and_the_prm_and_never_the_oracle():
    recipe = load_recipe("smollm2-counting")
    rewards = check_ppo(recipe).rewards
    assert (recipe.policy, rewards.resolved.shaping.terminal.outcome_weight) == ("step_ppo", 1)
    assert list(rewards.models) == ["prm"] and not rewards.rollout.functions


@pytest.mark.parametrize(("script", "shaping"), [("step", "default"), ("orm", "orm")])
def test_a_launch_script_fits_8_gpus_and_has_the_recipes_values(script, shaping, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\0" "$@"')
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    path = Path(__file__).parents[3] / "scripts" / f"train_{script}_ppo_8x80gb.sh"
    _, module, *words, _ = subprocess.check_output([path], text=True).split("\0")
    plan, recipe = read_flags(words), load_recipe("mistral-7b-gsm8k", [f"ppo.shaping={shaping}"])
    assert (module, sum(prepare(plan, FULL)[1].gpus.values())) == ("mshep_rl.train_ppo_ray", 8)
    theirs = check_ppo(recipe)
    differing = {name for name, value in theirs.flags.items() if plan.flags[name] != value}
    own = {"actor.model_name_or_path", "train.seed", "logger.wandb.run_name", "data.max_len", "data.prompt_dataset"}
    own |= {"vllm.num_engines", *(f"{model}.num_gpus_per_node" for model in ("actor", "ref", "critic"))}
    assert {name for name in differing - own if not name.startswith(("ckpt.", "data.input_", "eval."))} == set()
    assert plan.rewards.resolved == theirs.rewards.resolved and not plan.warnings
    assert plan.flags["data.input_template"].format("x") == recipe.task.fill("x")


def test_every_task_loads():
    assert all(load_task(name).train for name in names("envs"))


def test_every_shaping_config_loads_and_rewards_something():
    assert not any(load_shaping(name).gives_no_reward for name in names("recipes/shaping"))
