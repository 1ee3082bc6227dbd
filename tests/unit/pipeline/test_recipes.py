import shlex
import subprocess
from pathlib import Path

import pytest

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from mshep_rl.ppo.checks import launch as checks
from mshep_rl.ppo.checks.placement import gpus_needed
from mshep_rl.ppo.flags import read_flags
from mshep_rl.runtime import machine
from mshep_rl.shaping import load_shaping, resolve
from mshep_rl.tasks import load_task
from tests.helpers import stage_of

PAPER_RATES = {"mistral": (5e-6, 1e-7), "llama2": (2e-5, 4e-7)}


def check_ppo(recipe):
    return stage_of(recipe, "ppo").launcher_plan()


def ppo_commands(recipe):
    return stage_of(recipe, "ppo").commands(Job(Path("run"), Path("run/ppo")))


def names(folder):
    found = sorted(path.stem for path in config.shipped(folder).glob("*.yaml"))
    assert found
    return found


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("name", names("recipes"))
def test_every_recipe_passes_openrlhfs_parser_and_checks(name, gpu, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: gpu)
    check_ppo(recipe := load_recipe(name, ["method=ppo", "search=null"]))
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


@pytest.mark.parametrize(("script", "shaping"), [("step", "default"), ("orm", "orm")])
def test_a_launch_script_fits_8_gpus_and_has_the_recipes_values(script, shaping, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\0" "$@"')
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    path = Path(__file__).parents[3] / "scripts" / f"train_{script}_ppo_8x80gb.sh"
    _, module, *words, _ = subprocess.check_output([path], text=True).split("\0")
    plan, recipe = read_flags(words), load_recipe("mistral-7b-gsm8k", [f"ppo.shaping={shaping}"])
    assert (module, sum(checks.prepare(plan, gpu=True)[1]["needed"].values())) == (
        "mshep_rl.train_ppo_ray",
        8,
    )
    theirs = check_ppo(recipe)
    differing = {name for name, value in theirs.flags.items() if plan.flags[name] != value}
    own = {"actor.model_name_or_path", "train.seed", "logger.wandb.run_name", "data.max_len", "data.prompt_dataset"}
    assert {name for name in differing - own if not name.startswith(("ckpt.", "data.input_", "eval."))} == set()
    assert plan.rewards.resolved == theirs.rewards.resolved and not plan.warnings
    assert plan.flags["data.input_template"].format("x") == recipe.task.fill("x")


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


def test_a_recipe_extends_a_file_beside_it_or_a_name_but_not_itself(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: lab\nsft: {lr: 0.5}\nppo: {shaping: orm}\ndata: {columns: {problem: q}}")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\nppo: {shaping: {kl: {coef: 1}}}\ndata: {columns: {}}")
    recipe = load_recipe(str(tmp_path / "b.yaml"))
    assert (recipe.sft.lr, recipe.sft.steps, recipe.data.columns.problem) == (0.5, load_recipe("lab").sft.steps, None)
    assert (recipe.policy, recipe.ppo.shaping.kl.coef) == ("orm_ppo", 1)
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    with pytest.raises(ConfigError, match=r"b\.yaml extends itself"):
        load_recipe(str(tmp_path / "b.yaml"))


def test_every_task_and_shaping_config_loads():
    assert all(load_task(name).train for name in names("envs"))
    assert not any(load_shaping(name).pays_nothing for name in names("recipes/shaping"))


@pytest.mark.parametrize("name", names("recipes"))
def test_every_recipe_labels_by_the_default_strategy_and_gives_the_launcher_nothing_to_warn_of(name):
    recipe = load_recipe(name, ["method=ppo", "search=null"])
    assert (recipe.label.strategy, check_ppo(recipe).warnings) == ("adaptive", [])


def test_overrides_reach_inside_named_configs():
    recipe = load_recipe(
        "lab", ["task=gsm8k", "task.train=a b.jsonl", "ppo.shaping=orm", "ppo.shaping.terminal.no_answer=-1e-1"]
    )
    assert (recipe.task.chat, recipe.task.train) == (True, "a b.jsonl")
    assert recipe.ppo.shaping.terminal.model_dump() == {"outcome_weight": 0, "orm_weight": 1, "no_answer": -0.1}
    assert not recipe.ppo.shaping.needs_prm


def test_an_override_beats_a_flag_that_the_file_spells_with_dots(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(
        "task: lab\nmodel: lab\n"
        "ppo: {iterations: 1, shaping: clip, flags: {actor: {eps_clip: 0.1}, actor.adam.lr: 1e-4}}"
    )
    flags = load_recipe(str(path), ["ppo.flags.actor.adam.lr=2e-4"]).ppo.flags
    assert flags == {"actor": {"eps_clip": 0.1, "adam": {"lr": 2e-4}}}


def test_an_override_changes_one_user_of_an_anchor(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("task: lab\nmodel: lab\nprm: &rm {lr: 1e-3}\norm: *rm\nppo: {iterations: 1, shaping: clip}")
    recipe = load_recipe(str(path), ["prm.lr=2e-3"])
    assert (recipe.prm.lr, recipe.orm.lr) == (2e-3, 1e-3)


def test_a_saved_recipe_loads_the_same_with_a_byte_order_mark_and_crlf(tmp_path):
    recipe = load_recipe("lab", [r"task.prompt='${\frac{1}{2}}$ é \boxed{} {problem}'", "model='1e4'"])
    path = tmp_path / "config.yaml"
    config.save(recipe, path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_recipe(str(path)) == recipe


@pytest.mark.parametrize(
    ("content", "message"),
    [("seed: 1\nseed: 2", "duplicate key .seed"), ("- a", "must hold keys"), ("a: 1\n b: 2", "line 2")],
)
def test_broken_yaml_is_refused(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(ConfigError, match=f"(?s)r.yaml.*{message}"):
        load_recipe(str(tmp_path / "r.yaml"))


def test_too_few_gpus_are_refused_before_any_stage(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(machine, "gpu_count", lambda: 4)
    monkeypatch.setattr(checks, "check_install", lambda _: None)
    with pytest.raises(ConfigError, match="has 4 GPUs, and the recipe needs 8 for ranks, 8 for PPO"):
        runner.check(load_recipe("mistral-7b-gsm8k", ["workers=4"]), tmp_path)
    with pytest.raises(ConfigError, match=r"would hide ppo\.flags\.vllm\.num_engines"):
        check_ppo(load_recipe("mistral-7b-gsm8k", ["ppo.flags.vllm.num_engines=2"]))


def test_the_counting_recipe_pays_the_answer_and_the_prm_and_never_the_oracle():
    recipe = load_recipe("smollm2-counting")
    rewards = check_ppo(recipe).rewards
    assert (recipe.policy, rewards.resolved.shaping.terminal.outcome_weight) == ("step_ppo", 1)
    assert list(rewards.models) == ["prm"] and not rewards.rollout.functions


def test_ppo_on_the_oracle_serves_no_model_and_has_its_own_name():
    recipe = load_recipe("smollm2-counting", ["ppo.oracle=true"])
    assert recipe.policy == "oracle_ppo" and check_ppo(recipe).rewards.rollout.functions
    assert not any(" serve " in line for line in ppo_commands(recipe))
    for more in ("task.oracle=null", "task.step_rule=paragraph", "ppo.shaping=outcome"):
        with pytest.raises(ConfigError, match=r"ppo\.oracle needs"):
            load_recipe("smollm2-counting", ["ppo.oracle=true", more])


def test_a_recipes_cpu_dtype_reaches_every_model_that_has_none_of_its_own():
    recipe = load_recipe("lab", ["cpu_dtype=bfloat16", "prm.cpu_dtype=float32"])
    dtypes = [recipe.on_cpu(part).cpu_dtype for part in (recipe.engine, recipe.sft, recipe.prm)]
    assert dtypes == ["bfloat16", "bfloat16", "float32"]
    *_, serve, launch = ppo_commands(recipe)
    assert "--cpu-dtype bfloat16" in serve and "--mshep.cpu_dtype=bfloat16" in launch


def test_a_saved_recipe_still_tells_the_shapings_defaults_from_what_was_written(tmp_path):
    config.save(load_recipe("lab").as_saved(), tmp_path / "recipe.yaml")
    config.save(load_recipe(tmp_path / "recipe.yaml").ppo.shaping.as_written(), tmp_path / "shaping.yaml")
    sources = resolve(load_shaping(tmp_path / "shaping.yaml")).sources
    assert (sources["terminal.outcome_weight"], sources["terminal.no_answer"]) == ("config", "default")


BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1}, ' * 6}]\n" for k in range(1, 25))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{k}: &a{k} {{<<: [{f'*a{k - 1}, ' * 6}]}}\n" for k in range(1, 12))
TALL = "a0: &a0 [x]\n" + "".join(f"a{k}: &a{k} [*a{k - 1}]\n" for k in range(1, 400))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB, "100,000 values"),
        (MERGES, "100,000 values"),
        (TALL, "32 levels"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("a: &a {b: *a}", "&a contains itself"),
        ("note: " + "x" * 2**18, "262,144 bytes"),
        ('note: "\\ud83d"', "not valid YAML"),
    ],
    ids=["bomb", "merges", "tall", "deep", "recursive", "long", "half a character"],
)
def test_yaml_past_a_limit_is_refused_in_a_file_and_in_a_setting(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    for arguments in ([tmp_path / "r.yaml"], ["lab", [f"note={content}"]]):
        with pytest.raises(ConfigError, match=message):
            load_recipe(*arguments)


@pytest.mark.parametrize(
    "key",
    [
        *(
            "sample.n",
            "label.n",
            "verify.n",
            "sample.batch_size",
            "evaluate.max_new_tokens",
            "sft.steps",
            "prm.batch_size",
        ),
        *("workers", "ranks", "threads", "rounds", "ppo.iterations", "engine.concurrency"),
        *("ppo.flags.rollout.batch_size", "ppo.flags.rollout.n_samples_per_prompt"),
    ],
)
def test_an_absurd_count_is_refused_with_its_limit(key):
    with pytest.raises(ConfigError, match=rf"{key.rpartition('.')[2]}.*(less than or equal to|limit of) \d"):
        check_ppo(load_recipe("lab", [f"{key}=1000000000"]))


def test_a_recipe_may_hold_nothing_but_what_it_extends():
    assert load_recipe({"extends": "lab"}) == load_recipe("lab")
