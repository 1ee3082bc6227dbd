"""The recipes' stages around PPO, in this process and at a tiny size. tests/recipes runs the full-size ones whole."""

import re
from contextlib import suppress

import pytest

from mshep_rl.data import read_problems, read_solutions, write_jsonl
from mshep_rl.data.journal import Appender
from mshep_rl.errors import MshepError
from mshep_rl.experiments import summary
from mshep_rl.experiments.comparison import compare
from mshep_rl.generation import sample_solutions
from mshep_rl.models import load_config
from mshep_rl.pipeline.checks import as_trial, check, dry_run
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Outcome, Run, collect
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.stage_record import settings_of
from mshep_rl.pipeline.worker import run_stage
from mshep_rl.scoring.loading import load_scorer
from tests import full_size, user_code
from tests.helpers import stage_of

TINY = """data.train_problems=400 data.validation_problems=4 data.test_problems=4 sft.steps=40 sample.problems=8
label.n=2 prm.steps=2 orm.steps=2 verify.n=2 method=rft verify_policy=true ppo.iterations=1 rft.lr=0.02"""


def run_stages(recipe, root):
    reports = {}
    for stage in check(recipe, root):
        (root / stage.name).mkdir(parents=True)
        reports[stage.name] = run_stage(stage, Job(root, root / stage.name))
    return reports


def run_of(reports, recipe, root):
    return Run(**collect({name: Outcome(report=report) for name, report in reports.items()}, recipe), folder=root)


@pytest.fixture(scope="module")
def inputs(smollm2_tokenizer, tmp_path_factory):
    full_size.write_inputs(smollm2_tokenizer, folder := tmp_path_factory.mktemp("inputs"))
    return folder


def tiny(name, inputs, *more):
    return load_recipe(name, [*full_size.overrides(name, inputs), "method=sft", *more])


@pytest.mark.parametrize("name", [name for name in full_size.FULL_SIZE if not re.search("released|transfer", name)])
def test_a_full_size_recipe_up_to_ppo(name, inputs, tmp_path):
    reports = run_stages(tiny(name, inputs), tmp_path)
    assert reports["sft"]["examples"] == 8  # Not the 2 validation problems, nor MetaMathQA's versions of them.
    assert reports["verify"]["test"].keys() >= {"prm", "orm"}
    assert len(read_solutions(tmp_path / "evaluate/sft_test.jsonl")) == 3
    assert len(read_solutions(tmp_path / "verify/test.jsonl")) == 2 * (2 if name.endswith("math") else 3)


def test_further_test_sets_change_no_other_stage(inputs, tmp_path):
    recipe = tiny("mistral-7b-gsm8k-transfer", inputs)
    data, *others = plan(tiny("mistral-7b-gsm8k", inputs))
    assert settings_of(plan(recipe)[0], tmp_path) == settings_of(data, tmp_path) and plan(recipe)[1:-3] == others


def test_further_test_sets_get_their_own_metrics(inputs, tmp_path):
    recipe = tiny("mistral-7b-gsm8k-transfer", inputs)
    run = run_of(run_stages(recipe, tmp_path), recipe, tmp_path)
    tests = run.tests
    assert {name: (own.problems, own.verification.n) for name, own in tests.items()} == {
        "svamp": (1, 2),
        "gsm_hard": (2, 2),
    }
    (answer,) = read_solutions(tmp_path / "evaluate_test_sets/sft_svamp.jsonl")
    assert answer.problem == "A bag has 20. Doubled?" and tests["svamp"].greedy == {"sft": answer.correct}
    assert summary.run_table(run)[0][-2:] == ("svamp (1)", "gsm_hard (2)")
    _, rows = summary.further_tests_table(compare(["a"], [0], {("a", 0): run}, None, 0.8))
    assert [row[0] for row in rows] == ["a on svamp", "a on gsm_hard"]


def test_a_further_test_set_that_cannot_be_read_is_refused_before_any_stage(inputs, tmp_path):
    with pytest.raises(MshepError, match=r"nowhere\.jsonl"):
        check(tiny("mistral-7b-gsm8k-transfer", inputs, "tests.svamp=nowhere.jsonl"), tmp_path)


def test_two_rounds_of_search_fine_tuning_and_relabelling(tmp_path):
    """So young a model is seldom right, so it is a trial, which trains on wrong paths too."""
    keys = "sft.steps=40 sample.problems=8 label.drop_unsolved=false prm.steps=2 verify.n=2 ppo.iterations=1 trial=true"
    sizes = "data.train_problems=400 data.validation_problems=4 data.test_problems=4 ppo.flags.rollout.batch_size=4"
    recipe = load_recipe("lab-rest-mcts", [*keys.split(), *sizes.split()])
    reports = run_stages(recipe, tmp_path)
    assert stage_of(recipe, "sample_2").model.path == stage_of(recipe, "rollouts_2").model.path == "rft"
    first, second = (read_solutions(tmp_path / name / "right.jsonl") for name in ("rollouts", "rollouts_2"))
    assert 4 <= reports["rollouts_2"]["rollouts"] <= 8 and not {row.id for row in first} & {row.id for row in second}
    scorer = load_scorer(tmp_path / "prm_2")
    assert scorer.card.pooling == recipe.pooling == "last"
    assert scorer.score_solutions(second)[0].step_scores == pytest.approx(second[0].step_scores, abs=1e-4)


def test_further_models_complete_prefixes_and_start_a_prm_that_is_retrained(tmp_path):
    keys = "models.small.model=lab:small models.new.unseen=true reward_base=small label.completer=new"
    keys += " label.adaptive.skip_unsolved=false"
    recipe = load_recipe("lab", [*TINY.split(), *keys.split(), "orm=null", "retrain=true", "trial=true"])
    reports = run_stages(recipe, tmp_path)
    assert (reports["sft"]["examples"], reports["sft_new"]["examples"]) == (400, 400 - 8)
    assert [load_config(tmp_path / name).hidden_size for name in ("sft_new", "prm", "prm_2")] == [64, 32, 32]
    candidates = read_solutions(tmp_path / "verify_policy/test.jsonl")
    first, retrained = (load_scorer(tmp_path / name).score_solutions(candidates)[0] for name in ("prm", "prm_2"))
    assert candidates[0].step_scores == pytest.approx(retrained.step_scores, abs=1e-5)
    assert candidates[0].step_scores != pytest.approx(first.step_scores, abs=1e-5)
    assert run_of(reports, recipe, tmp_path).retrained.labeling.steps == reports["label_2"]["steps"]


def test_a_model_that_solves_nothing_stops_at_labelling_with_the_cause(inputs, tmp_path):
    with pytest.raises(MshepError, match=r"were never solved.*skip_unsolved=false"):
        run_stages(tiny("qwen3-0.6b-gsm8k", inputs, "label.adaptive.skip_unsolved=true", "sft=null"), tmp_path)


def test_a_model_that_must_not_see_the_labelled_problems_sees_no_rephrasing_of_them(inputs, tmp_path):
    keys = "models.new.unseen=true label.completer=new label.problems=3"
    states = dry_run(tiny("mistral-7b-gsm8k", inputs, *keys.split()), tmp_path)
    assert (states["sft"].size["problems"], states["sft_new"].size["problems"]) == (8, 5)


def test_the_rule_in_a_recipe_takes_the_training_problems_worked_solutions(inputs, tmp_path):
    reports = run_stages(tiny("qwen3-0.6b-gsm8k", inputs, "label.method=rule", "orm=null"), tmp_path)
    assert "problems_without_references" not in reports["label"] and reports["label"]["completions"] == 0
    assert all(row.solution.startswith("It is") for row in read_solutions(tmp_path / "label/labels.jsonl"))


def test_released_labels_take_the_form_that_the_policy_writes_and_leave_held_out_problems_out(inputs, tmp_path):
    reports = run_stages(tiny("mistral-7b-released-labels", inputs), tmp_path)
    assert list(reports) == ["data", "sft", "label", "prm", "orm", "verify", "audit", "evaluate"]
    assert reports["label"] == {"solutions": 8, "steps": 24, "held_out": 3}
    labelled, taught = (
        read_solutions(tmp_path / "label/labels.jsonl")[-1],
        read_problems(tmp_path / "data/sft.jsonl")[-1],
    )
    work, answer = taught.solution.splitlines()
    assert (labelled.steps, labelled.labels) == (["We double it.", work, "The answer is: 4"], [True, False, False])
    assert answer.startswith("The answer is: ")


def test_with_a_released_prm_nothing_is_sampled_or_labelled(inputs, tmp_path):
    reports = run_stages(tiny("mistral-7b-released-prm", inputs), tmp_path)
    assert list(reports) == ["data", "sft", "verify", "audit", "evaluate"]
    assert "prm" in reports["verify"]["test"] and "orm" not in reports["verify"]["test"]


def test_the_lab_with_rft(tmp_path, monkeypatch):
    def one_right(generator, problems, n, *others, **options):
        """So young a model is seldom right."""
        rows = sample_solutions(generator, problems, n, *others, **options)
        if n == 1 and others[0].temperature == 1:
            asked.extend(problem.id for problem in problems)
            return [row.model_copy(update={"correct": k < 2}) for k, row in enumerate(rows)]
        return rows

    monkeypatch.setattr("mshep_rl.generation.sampling.sample_solutions", one_right)
    asked = []
    reports = run_stages(load_recipe("lab", TINY.split()), tmp_path)
    assert 0.5 < reports["label"]["oracle_agreement"] <= 1
    assert len(set(asked)) == reports["rollouts"]["rollouts"] == 64 and reports["rft"]["examples"] == 2
    before, after = (read_solutions(tmp_path / "evaluate" / f"{name}_test.jsonl") for name in ("sft", "rft"))
    assert [row.text for row in before] != [row.text for row in after]
    assert reports["verify_policy"].keys() == reports["verify"]["test"].keys()


def test_a_users_checker_step_rule_labeller_scorer_and_stage_in_one_recipe(toy, tmp_path):
    """The rows have no gold answer and no worked solution. The policy writes 7 about half the time."""
    for split, numbers in (("train", range(24)), ("test", range(24, 40))):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"problem": f"Start {n}", "word": "7"} for n in numbers])
    task = {"train": tmp_path / "train.jsonl", "test": tmp_path / "test.jsonl", "prompt": "The {problem} ?\n"}
    short = {"max_new_tokens": 24}
    recipe = {
        "task": task | {"checker": user_code.has_the_word, "step_rule": "builtins:str.splitlines"},
        "model": str(toy / "policy"),
        "data": {"validation_problems": 4},
        "sft": None,
        "sample": short | {"n": 2},
        "label": {"method": user_code.short_steps},
        "prm": {"steps": 2, "labels": "soft", "encoding": {"tag": "\n", "separator": ""}},
        "given": {"orm": "tests.user_code:minus_seven"},
        "verify": short | {"n": 8},
        "method": "rft",
        "rounds": 2,
        "ppo": {"iterations": 1, "shaping": "clip", "flags": {"rollout": short | {"batch_size": 8}}},
        "evaluate": short,
        "stages": {"words": {"type": "tests.user_code:CountWords", "answers": "evaluate/rft_test.jsonl", "scale": 2}},
    }
    reports = run_stages(load_recipe(recipe), root := tmp_path / "run")
    assert " ".join(reports) == "data sample label prm verify audit rollouts rft rollouts_2 rft_2 evaluate words"
    assert all(
        row.correct == ("7" in row.text.split() and not row.cut_off)
        for row in read_solutions(root / "verify/test.jsonl")
    )
    verified = reports["verify"]["test"]
    assert verified["orm"] < verified["pass_at_1"] < verified["pass_at_n"]
    assert all(row.labels == user_code.short_steps(row) for row in read_solutions(root / "label/labels.jsonl"))
    assert reports["words"]["words"] == 2 * sum(
        len(row.text.split()) for row in read_solutions(root / "evaluate/rft_test.jsonl")
    )


@pytest.mark.parametrize("name", ["verify", "evaluate", "rollouts"])
def test_an_interrupted_stage_draws_and_scores_nothing_twice(name, toy, judges, tmp_path, monkeypatch):
    """The splits use the same ids, for different problems."""
    for split, numbers in (("train", range(12)), ("validation", range(20, 25)), ("test", range(40, 45))):
        rows = [{"id": k, "problem": f"Start {n}", "answer": 7} for k, n in enumerate(numbers)]
        write_jsonl(tmp_path / f"{split}.jsonl", rows)
    task = {split: tmp_path / f"{split}.jsonl" for split in ("train", "validation", "test")}
    short = {"max_new_tokens": 24, "batch_size": 1}
    keys = {"task": task | {"prompt": "The {problem} ?\n"}, "model": str(toy / "policy"), "sft": None, "orm": None}
    keys |= {"given": {"prm": str(judges["prm"])}, "method": "rft", "sample": short, "verify": short | {"n": 2}}
    keys |= {"evaluate": short, "rft": {"steps": 1}}
    keys["ppo"] = {"iterations": 3, "shaping": "clip", "flags": {"rollout": {"max_new_tokens": 24, "batch_size": 6}}}
    expected = run_stages(recipe := load_recipe(keys), root := tmp_path / "run")[name]

    monkeypatch.setattr("mshep_rl.scoring.solutions.POOLED_ROWS_AT_ONCE", 8)
    stage, job, added, add = stage_of(recipe, name), Job(root, tmp_path / "again"), [], Appender.add

    def add_or_stop(*arguments):
        add(*arguments)
        added.append(None)
        if len(added) % 7 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Appender, "add", add_or_stop)
    for _ in range(10):
        with suppress(KeyboardInterrupt):
            assert run_stage(stage, job) == expected
            break
    assert len(added) == {"verify": 2 * 10, "evaluate": 2 * 10, "rollouts": 12}[name]
    assert sorted(file.name for file in job.out.iterdir()) == sorted(file.name for file in (root / name).iterdir())
    for file in job.out.iterdir():
        assert [row.text for row in read_solutions(file)] == [
            row.text for row in read_solutions(root / name / file.name)
        ]


def test_a_trial_passes_with_a_model_that_solves_nothing(inputs, tmp_path):
    recipe = as_trial(tiny("qwen3-0.6b-gsm8k", inputs, "method=rft", "label.drop_unsolved=true", "sft.epochs=1000"))
    reports = run_stages(recipe, tmp_path)
    assert " ".join(reports) == "data sft sample label prm orm verify audit rollouts rft evaluate"
    assert (reports["sft"]["steps"], reports["sample"]["correct"]) == (8, 0)
