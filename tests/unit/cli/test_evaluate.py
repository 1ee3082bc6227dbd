import json

import pytest
from scipy.special import expit

from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer
from tests.helpers import mshep
from tests.unit.evaluation.fakes import POOL_WITH_COPIES, SCORES, Tree, candidate, labelled


def as_numbers(problem, steps):
    return list(map(float, steps))


def test_evaluate_takes_stop_texts(lab_model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "Start 1 ?", "answer": 1}')
    line = f"evaluate {lab_model} {tmp_path}/in.jsonl max_new_tokens=8 --task lab --out {tmp_path}/out.jsonl"
    mshep(line)
    (whole,) = read_solutions(tmp_path / "out.jsonl")
    mshep(f"{line} stop=[{json.dumps(whole.text.split()[-1])}]")
    (stopped,) = read_solutions(tmp_path / "out.jsonl")
    assert whole.cut_off and not stopped.cut_off and whole.text.startswith(stopped.text)


def test_an_implicit_prm_is_judged_by_the_sigmoid_of_its_running_sum(tmp_path, monkeypatch):
    """No threshold on single steps gets both right. The running sums are 2, 1, 1.2 and 0.3, -0.1, 0."""
    write_records(source := tmp_path / "in.jsonl", [labelled([2, -1, 0.2], -1), labelled([0.3, -0.4, 0.1], 1)])
    Card(kind="prm", step_rule="line", encoding=Encoding(readout="implicit")).save(tmp_path)
    scorer = load_scorer(lambda problem, steps: list(map(float, steps)))
    monkeypatch.setattr("mshep_rl.scoring.solutions.load_scorer", lambda *_, **__: scorer)
    found = json.loads(mshep(f"evaluate {tmp_path} {source} --json").stdout)
    assert (found["f1"], found["threshold_fitted"]) == (1, True)
    assert found["threshold"] == pytest.approx((expit(-0.1) + expit(0.3)) / 2)
    given = json.loads(mshep(f"evaluate {tmp_path} {source} --threshold 0.6 --json").stdout)
    assert (given["accuracy_on_wrong"], given["accuracy_on_right"], given["threshold_fitted"]) == (0, 1, False)


def test_the_threshold_is_fitted_on_the_split_that_is_named(tmp_path):
    """0.7 parts the first split, and misses the second's wrong step, which its own best threshold would find."""
    write_records(first := tmp_path / "gsm8k.jsonl", [labelled([0.8], -1), labelled([0.6], 0)])
    write_records(second := tmp_path / "math.jsonl", [labelled([0.9], -1), labelled([0.75], 0), labelled([0.65], 0)])
    line = f"evaluate {__name__}:as_numbers {second} --json --fit-on"
    found = json.loads(mshep(f"{line} {first} --out {tmp_path}/out.jsonl").stdout)
    assert (found["threshold"], found["accuracy_on_wrong"]) == (pytest.approx(0.7), 0.5)
    assert (found["threshold_fitted_on"], found["threshold_fitted"]) == (str(first), False)
    assert len(read_solutions(tmp_path / "out.jsonl")) == 3
    on_itself = json.loads(mshep(f"{line} {second}").stdout)
    assert (on_itself["f1"], on_itself["threshold_fitted"]) == (1, True)


@pytest.mark.parametrize(
    ("flags", "cause"), [("", "right.jsonl: F1 needs"), ("--threshold 0.5", "not both"), ("--out {fit}", "the input")]
)
def test_a_split_that_cannot_give_the_threshold_is_refused(flags, cause, tmp_path):
    write_records(fit := tmp_path / "right.jsonl", [labelled([0.8], -1)])
    write_records(source := tmp_path / "in.jsonl", [labelled([0.9], -1), labelled([0.7], 0)])
    result = mshep(f"evaluate {__name__}:as_numbers {source} --fit-on {fit} {flags.format(fit=fit)}")
    assert cause in " ".join(result.stderr.split())


def test_vllm_leaves_the_prm_room_whatever_other_engine_keys_are_given(untrained_reward_models, monkeypatch):
    def load(model, task, engine):
        raise ConfigError(str(engine.vllm))

    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", load)
    result = mshep(f"search policy {untrained_reward_models['prm']} lab:test engine.vllm.max_model_len=99 --task lab")
    assert "{'gpu_memory_utilization': 0.5, 'max_model_len': 99}" in result.stderr


@pytest.mark.parametrize(("setting", "last_step"), [("", "#### 2"), ("pooling=min", "#### 7")])
def test_search_follows_the_card_unless_told_otherwise(setting, last_step, tmp_path, monkeypatch):
    """The path to 2 has the better mean, and the path to 7 the better lowest step."""
    scores = SCORES | {"a": 1.0, "x": 0.65}
    scorer = load_scorer(lambda problem, steps: [scores[step.strip()] for step in steps])
    scorer.card = Card(kind="prm", step_rule="line", encoding=Encoding(pooling="mean"))
    scorer.card.save(tmp_path)
    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", lambda *_: Tree())
    monkeypatch.setattr("mshep_rl.scoring.solutions.load_scorer", lambda *_, **__: scorer)
    write_jsonl(source := tmp_path / "in.jsonl", [{"problem": "p", "answer": 7}])
    mshep(f"search policy {tmp_path} {source} beams=4 branches=2 {setting} --task lab --out {tmp_path}/out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["steps"][-1] == last_step


@pytest.fixture
def source(tmp_path):
    """A pool in which only the PRM prefers the right answer."""
    pool = [candidate("7", [0.9, 0.8], score=0.1), *(candidate(a, [0.1, 0.9], score=0.9) for a in ("1/2", "0.5"))]
    write_records(tmp_path / "in.jsonl", pool)
    return tmp_path / "in.jsonl"


def test_it_reports_all_five_verifiers(source):
    found = json.loads(mshep(f"verify {source} --json").stdout)
    keys = ("self_consistency", "orm", "orm_vote", "prm", "prm_vote", "best_of_n", "weighted_vote")
    assert [found[key] for key in keys] == [0, 0, 0, 1, 1, 1, 1]


def test_it_draws_a_plot(source, tmp_path):
    mshep(f"verify {source} --plot {tmp_path}/plot.svg")
    assert "PRM-weighted vote" in (tmp_path / "plot.svg").read_text()


def test_it_takes_another_pooling(source):
    assert json.loads(mshep(f"verify {source} --pooling last --json").stdout)["best_of_n"] == 0


def test_its_table_has_intervals(source):
    assert "95% interval" in mshep(f"verify {source}").stdout


@pytest.mark.parametrize(("flags", "answer"), [("", "1"), ("--choose self_consistency", "2")])
def test_solutions_are_chosen_with_no_gold_answer(tmp_path, flags, answer):
    pool = [candidate(None, [1, 1]), candidate("2"), candidate("1", [0.9, 0.9]), candidate("2.0")]
    write_records(source := tmp_path / "in.jsonl", [row.model_copy(update={"answer": None}) for row in pool])
    assert "--out FILE" in mshep(f"verify {source}").stderr
    assert json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl {flags} --json").stdout) == {"written": 1}
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == [answer]


def test_a_chosen_solution_keeps_its_own_logits(tmp_path):
    pool = [candidate("5", [-1, 2], score=-3), candidate("7", [4, 3], score=2)]
    write_records(source := tmp_path / "in.jsonl", pool)
    mshep(f"verify {source} --out {tmp_path}/out.jsonl")
    (chosen,) = read_solutions(tmp_path / "out.jsonl")
    assert (chosen.step_scores, chosen.score, chosen.correct) == ([4, 3], 2, True)


def test_mshep_verify_counts_copies_in_every_metric_and_in_its_choice(tmp_path):
    write_records(source := tmp_path / "in.jsonl", POOL_WITH_COPIES)
    found = json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl --choose weighted_vote --json").stdout)
    expected = {"n": 8, "pass_at_1": 0.75, "self_consistency": 1, "prm_vote": 1, "orm_vote": 1, "prm": 0, "orm": 0}
    assert {key: found[key] for key in expected} == expected
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == ["4"]


def test_a_file_with_labellings_own_rollouts_is_no_sample_to_verify(tmp_path):
    row = {"problem": "p", "answer": "7", "steps": ["#### 7"]}
    write_jsonl(tmp_path / "labels.jsonl", [row, row | {"from_rollout": True}])
    result = mshep(f"verify {tmp_path}/labels.jsonl")
    assert result.exit_code == 1 and "rollouts that labelling added" in result.stderr


def test_mshep_verify_grades_and_votes_by_the_checker(tmp_path):
    responses = ["Answer: Rome", "Answer: new york", "Answer: NEW YORK"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": "New\nYork", "response": responses}])
    (tmp_path / "task.yaml").write_text("checker: tests.user_code:same_words")
    metrics = json.loads(mshep(f"verify {tmp_path}/in.jsonl --task {tmp_path}/task.yaml --json").stdout)
    assert (metrics["pass_at_1"], metrics["self_consistency"]) == (pytest.approx(2 / 3), 1)
