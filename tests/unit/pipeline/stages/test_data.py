import pytest

from mshep_rl import lab
from mshep_rl.data import read_problems, write_jsonl
from mshep_rl.errors import DataError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import numbered


def read_splits(recipe):
    return stage_of(recipe, "data").read_splits()


def split(tmp_path, train, test, held_out, recipe="smollm2-gsm8k"):
    """Runs the data stage on numbered problems, and returns the numbers in train and in validation."""
    for name, numbers in (("a", train), ("b", test)):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"question": f"q{n}", "answer": f"#### {n}"} for n in numbers])
    overrides = [f"task.train={tmp_path}/a.jsonl", f"task.test={tmp_path}/b.jsonl"]
    recipe = load_recipe(recipe, [*overrides, "task.answer_form=any", f"data.validation_problems={held_out}"])
    stage_of(recipe, "data").run(Job(tmp_path, tmp_path))
    return [{int(row.answer) for row in read_problems(tmp_path / f"{name}.jsonl")} for name in ("train", "validation")]


def answers(splits):
    return {name: sorted(int(row.answer) for row in rows) for name, rows in splits.items()}


def test_validation_is_held_out_of_training_whatever_the_order(tmp_path, caplog):
    train, validation = split(tmp_path, [*range(10), *range(10)], [20], held_out=3)
    assert (len(validation), train) == (3, set(range(10)) - validation)
    assert split(tmp_path, reversed(range(10)), [20], held_out=3) == [train, validation]
    assert not caplog.records


def test_no_held_out_problem_is_in_any_training_data(tmp_path, caplog):
    caplog.set_level("INFO")
    keys = {f"{key}": numbered(tmp_path / f"{key}.jsonl", range(12)) for key in ("task.train", "data.sft_source")}
    keys["data.ppo_source"] = numbered(tmp_path / "ppo.jsonl", range(13))
    keys["task.test"] = numbered(tmp_path / "test.jsonl", [0, 1, 2], " Q {}")
    keys["data.verify_source"] = numbered(tmp_path / "verify.jsonl", [3])
    keys["tests.more"] = numbered(tmp_path / "more.jsonl", [4])
    keys["task.validation"] = numbered(tmp_path / "validation.jsonl", [0, 4, 5, 6])
    recipe = load_recipe("smollm2-gsm8k", [*(f"{key}={path}" for key, path in keys.items()), "data.test_problems=2"])
    trained = [7, 8, 9, 10, 11]
    assert answers(read_splits(recipe)) == {
        "train": trained,
        "sft": trained,
        "ppo": [*trained, 12],
        "validation": [5, 6],
        "test": [0, 1],
        "verify": [3],
    }
    assert "task.train.jsonl: 5 of its 12 rows are test problems, and are left out" in caplog.text


def test_validation_is_not_held_out_of_the_test_problems(tmp_path):
    train, validation = split(tmp_path, range(10), range(7), held_out=2)
    assert (len(validation), train | validation) == (2, {7, 8, 9})


def test_training_on_the_test_set_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"every problem in .*a.jsonl is a test problem"):
        split(tmp_path, range(10), range(12), held_out=1)


def test_test_rows_with_one_text_and_two_gold_answers_are_both_tested(tmp_path, caplog):
    test, train = numbered(tmp_path / "b.jsonl", [3, 7, 3], "Solve it."), numbered(tmp_path / "a.jsonl", range(3))
    recipe = load_recipe("smollm2-gsm8k", [f"task.train={train}", f"task.test={test}", "data.validation_problems=1"])
    stage_of(recipe, "data").run(Job(tmp_path, tmp_path))
    rows = read_problems(tmp_path / "test.jsonl")
    assert [row.answer for row in rows] == ["3", "7"] and rows[0].id != rows[1].id
    assert "more than one gold answer" in caplog.text


@pytest.mark.parametrize(
    ("name", "subsets"), [("lab", ("", "")), ("lab-long", ("mixed:", "long:")), ("counting", ("counting:",) * 2)]
)
def test_a_built_in_task_loses_no_problem(name, subsets):
    splits = read_splits(load_recipe("lab", [f"task={name}", "data={}"]))
    assert splits["train"] == list(lab.problems(f"{subsets[0]}train"))
    for split in ("validation", "test"):
        assert splits[split] == list(lab.problems(subsets[1] + split))


def test_the_labs_oracle_is_refused_for_other_problems(tmp_path):
    with pytest.raises(DataError, match=r"task\.oracle=null"):
        split(tmp_path, range(5), [20], held_out=1, recipe="lab")


def test_a_row_with_no_gold_answer_stops_a_run_unless_it_may_be_skipped(tmp_path, caplog):
    write_jsonl(tmp_path / "a.jsonl", [{"question": f"q{n}", "answer": f"#### {n}"} for n in (1, 2, "")])
    train = numbered(tmp_path / "b.jsonl", [8, 9])
    overrides = [f"task.train={train}", f"task.test={tmp_path}/a.jsonl", "data.validation_problems=1"]
    with pytest.raises(DataError, match="line 3: the gold answer is missing"):
        read_splits(load_recipe("smollm2-gsm8k", overrides))
    assert len(read_splits(load_recipe("smollm2-gsm8k", [*overrides, "data.skip_bad_rows=true"]))["test"]) == 2
    assert "skipped" in caplog.text


def test_holding_out_everything_is_refused(tmp_path):
    with pytest.raises(DataError, match="validation_problems=5 leaves none"):
        split(tmp_path, range(5), [20], held_out=5)


def test_ppos_prompts_may_have_their_own_source_less_the_validation_problems(tmp_path):
    for name, numbers in (("a", range(4)), ("b", [9]), ("c", range(6))):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"question": f"q{n}", "answer": f"It is.\n#### {n}"} for n in numbers])
    keys = [f"task.train={tmp_path}/a.jsonl", f"task.test={tmp_path}/b.jsonl", f"data.ppo_source={tmp_path}/c.jsonl"]
    recipe = load_recipe("smollm2-gsm8k", [*keys, "data.validation_problems=1"])
    splits = {name: {int(row.answer) for row in rows} for name, rows in read_splits(recipe).items()}
    assert splits[recipe.split_for("ppo")] == set(range(6)) - splits["validation"]
    assert splits[recipe.split_for("sft")] == set(range(4)) - splits["validation"]


def test_copies_of_a_validation_problem_in_another_case_or_spacing_leave_the_training_set(tmp_path):
    spellings = ["Ann’s {} cats?", "ANN'S {} CATS?", " Ann's  {}\ncats ?"]
    write_jsonl(
        tmp_path / "a.jsonl", [{"problem": text.format(n), "answer": n} for n in range(6) for text in spellings]
    )
    keys = [f"task.train={tmp_path}/a.jsonl", "task.test=lab:test", "data.validation_problems=4", "sft=null"]
    splits = read_splits(load_recipe("smollm2-gsm8k", keys))
    held_out = {row.answer for row in splits["validation"]}
    assert len(held_out) == 4 and len(splits["train"]) == 6 and not held_out & {row.answer for row in splits["train"]}


def test_a_test_set_that_is_added_after_training_loses_what_was_trained_on(tmp_path, caplog):
    (tmp_path / "data").mkdir()
    for split, numbers in (("train", [0, 1]), ("validation", [2])):
        numbered(tmp_path / "data" / f"{split}.jsonl", numbers)
    recipe = load_recipe("smollm2-gsm8k", [f"tests.more={numbered(tmp_path / 'late.jsonl', range(1, 5))}"])
    assert stage_of(recipe, "test_sets").run(Job(tmp_path, tmp_path)) == {"more": 2}
    assert [row.answer for row in read_problems(tmp_path / "more.jsonl")] == ["3", "4"]
    assert "1 of the 4 more problems are train problems of this run, and are not tested" in caplog.text
