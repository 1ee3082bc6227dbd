import shutil

import mshep_rl
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.generation import Sampling, deduplicate, sample_solutions
from tests.helpers import mshep
from tests.unit.labeling.fakes import Scripted, solution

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


def test_responses_that_come_out_as_one_step_are_warned_of(lab_model, tmp_path):
    (tmp_path / "task.yaml").write_text("step_rule: marker")
    line = f"sample {lab_model} lab:test problems=2 n=2 max_new_tokens=9 --task {tmp_path}/task.yaml"
    assert "4 of 4 responses come out as one step" in mshep(f"{line} --out {tmp_path}/drawn.jsonl").stderr


def test_sampling_grades_and_forgets_what_was_known_of_an_older_solution():
    old = solution("x", "y", labels=[True, False], score=0.5, mine=1)
    sampled = sample_solutions(Scripted({"": ["7", "7", "0", "7!"]}), [old], 4, Sampling())
    assert [row.correct for row in sampled] == [True, True, False, False]
    assert (sampled[0].labels, sampled[0].score, sampled[0].mine) == (None, None, 1)
    assert len(deduplicate(sampled)) == 3


def test_python_closes_each_model_of_a_pool_before_it_loads_the_next(monkeypatch):
    def load_generator(model, task, engine):
        events.append(f"load {model}")
        generator = Scripted({"": "7"})
        generator.close = lambda: events.append(f"close {model}")
        return generator

    events = []
    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", load_generator)
    rows = mshep_rl.sample("a", read_problems("lab:test")[:20], "lab", models=["b"], n=1, batch_size=1)
    assert events == ["load a", "close a", "load b", "close b"]
    assert [row.copies for row in rows] == [2] * 20


def test_the_default_batch_limit_follows_the_device_and_a_given_one_holds_on_any(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [Sampling().batch_limit(gpu) for gpu in (False, True, None)] == [64, 1024, 1024]
    assert [Sampling(batch_size=7).batch_limit(gpu) for gpu in (False, True, None)] == [7, 7, 7]
