import pytest

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.shaping import load_shaping, resolve
from tests.unit.pipeline.fakes import check_ppo, ppo_commands


def test_a_recipe_extends_a_file_beside_it_or_a_name_but_not_itself(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: lab\nsft: {lr: 0.5}\nppo: {shaping: orm}\ndata: {columns: {problem: q}}")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\nppo: {shaping: {kl: {coef: 1}}}\ndata: {columns: {}}")
    recipe = load_recipe(str(tmp_path / "b.yaml"))
    assert (recipe.sft.lr, recipe.sft.steps, recipe.data.columns.problem) == (0.5, load_recipe("lab").sft.steps, None)
    assert (recipe.policy, recipe.ppo.shaping.kl.coef) == ("orm_ppo", 1)
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    with pytest.raises(ConfigError, match=r"b\.yaml extends itself"):
        load_recipe(str(tmp_path / "b.yaml"))


def test_a_recipe_may_hold_nothing_but_what_it_extends():
    assert load_recipe({"extends": "lab"}) == load_recipe("lab")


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


def test_a_saved_recipe_still_tells_the_shapings_defaults_from_what_was_written(tmp_path):
    config.save(load_recipe("lab").as_saved(), tmp_path / "recipe.yaml")
    config.save(load_recipe(tmp_path / "recipe.yaml").ppo.shaping.as_written(), tmp_path / "shaping.yaml")
    sources = resolve(load_shaping(tmp_path / "shaping.yaml")).sources
    assert (sources["terminal.outcome_weight"], sources["terminal.no_answer"]) == ("config", "default")


def test_a_recipes_cpu_dtype_reaches_every_model_that_has_none_of_its_own():
    recipe = load_recipe("lab", ["cpu_dtype=bfloat16", "prm.cpu_dtype=float32"])
    dtypes = [recipe.on_cpu(part).cpu_dtype for part in (recipe.engine, recipe.sft, recipe.prm)]
    assert dtypes == ["bfloat16", "bfloat16", "float32"]
    *_, serve, launch = ppo_commands(recipe)
    assert "--cpu-dtype bfloat16" in serve and "--mshep.cpu_dtype=bfloat16" in launch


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


@pytest.mark.parametrize(
    ("keys", "suitable"),
    [
        (["prm.encoding.readout=implicit"], "implicit"),
        (["ppo.shaping=implicit"], "default"),
        (["ppo.shaping=monte-carlo"], "default"),
        (["ppo.completions=4"], "monte-carlo"),
        (["ppo.shaping=implicit", "ppo.oracle=true"], "default"),
    ],
)
def test_a_recipe_whose_scorer_and_shaping_do_not_fit_is_refused(keys, suitable):
    with pytest.raises(ConfigError, match=f"use the shaping config {suitable}"):
        load_recipe("lab", keys)


@pytest.mark.parametrize("key", ["task.oracle=null", "task.step_rule=paragraph", "ppo.shaping=outcome"])
def test_ppo_on_the_oracle_is_refused_where_it_could_not_judge_steps(key):
    with pytest.raises(ConfigError, match=r"ppo\.oracle needs"):
        load_recipe("smollm2-counting", ["ppo.oracle=true", key])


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


def test_a_recipes_later_stages_follow_a_higher_limit_on_sampling_unless_they_have_their_own():
    recipe = load_recipe("lab", ["sample.max_new_tokens=4096", "label={}", "evaluate={}"])
    assert [own.max_new_tokens for own in (recipe.label, recipe.verify, recipe.evaluate)] == [4096, 64, 4096]


@pytest.mark.parametrize(("saved", "version"), [(None, 1), (2, 2)])
def test_steps_are_cut_as_a_given_prm_was_trained_unless_the_task_says_otherwise(saved, version, tmp_path):
    Card(kind="prm", step_rule="line", step_version=saved, encoding=Encoding()).save(tmp_path)
    assert load_recipe("lab", [f"given.prm={tmp_path}"]).task.step_version == version
    assert load_recipe("lab", [f"given.prm={tmp_path}", "task.step_version=2"]).task.step_version == 2
