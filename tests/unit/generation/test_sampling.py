import shutil

import mshep_rl
from mshep_rl.data import read_problems, read_solutions
from tests.helpers import mshep

SMALL = "n=2 max_new_tokens=6 batch_size=1 --task lab --json"


def test_a_pool_can_come_from_several_models(lab_model, untrained_reward_models, tmp_path):
    other = untrained_reward_models["orm"]
    mshep(f"sample {lab_model} lab:test problems=2 models=[{other}] {SMALL} --out {tmp_path}/s.jsonl")
    rows = read_solutions(tmp_path / "s.jsonl")
    assert [row.generator for row in rows] == [lab_model.name, lab_model.name, "orm", "orm"] * 2
    assert len({row.text for row in rows}) == 8


def test_models_in_folders_of_one_name_are_told_apart(lab_model, tmp_path):
    other = shutil.copytree(lab_model, tmp_path / lab_model.name)
    mshep(f"sample {lab_model} lab:test problems=1 models=[{other}] {SMALL} --out {tmp_path}/s.jsonl")
    assert {row.generator for row in read_solutions(tmp_path / "s.jsonl")} == {str(lab_model), str(other)}


def test_python_samples_what_the_command_writes(lab_model, untrained_reward_models, tmp_path):
    other = str(untrained_reward_models["orm"])
    mshep(f"sample {lab_model} lab:test problems=6 models=[{other}] {SMALL} --seed 3 --out {tmp_path}/s.jsonl")
    problems = read_problems("lab:test")[:6]
    rows = mshep_rl.sample(lab_model, problems, "lab", seed=3, models=[other], n=2, max_new_tokens=6, batch_size=1)
    assert rows == read_solutions(tmp_path / "s.jsonl")
