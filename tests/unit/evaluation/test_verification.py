import json
from math import comb

import pytest
from scipy.stats import binomtest

from mshep_rl import evaluation
from mshep_rl.data import read_solutions, write_records
from mshep_rl.errors import DataError
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.evaluation.plot import accuracy_against_n
from mshep_rl.evaluation.processbench import processbench_f1
from mshep_rl.pipeline.results import Verification
from mshep_rl.pipeline.stages.verify import warn_of_a_weak_orm
from mshep_rl.records import Solution
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.tasks import Task
from tests.helpers import mshep


def verify(candidates, task, kind):
    found = evaluation.verify(evaluation.pools_of(candidates, task, [kind] if kind else []))
    return {{kind: "best_of_n", f"{kind}_vote": "weighted_vote"}.get(key, key): value for key, value in found.items()}


def candidate(answer, step_scores=(0.5, 0.5), id="1", **fields):
    steps = ["work\n", f"#### {answer}" if answer else "lost"]
    return Solution(id=id, problem="p", answer="7", steps=steps, step_scores=list(step_scores), **fields)


def test_each_verifier():
    pool = [
        candidate("7", [0.8, 0.7], score=0.1),
        candidate("5", [0.99, 0.6], score=0.9),  # The better mean, and the worse lowest step.
        candidate("5.0", [0.2, 0.9], score=0.1),
        candidate(None, [1, 1], score=1),
    ]
    common = {"pass_at_1": 0.25, "self_consistency": 0, "pass_at_n": 1}
    assert verify(pool, Task(), "prm") == common | {"best_of_n": 1, "weighted_vote": 0}
    assert verify(pool, Task(), "orm") == common | {"best_of_n": 0, "weighted_vote": 0}
    assert verify(pool, Task(), None) == common


def test_a_missing_answer_never_wins_a_vote():
    assert verify([candidate(None), candidate(None), candidate("7")], Task(), "prm")["self_consistency"] == 1
    assert verify([candidate(None)], Task(), "prm")["best_of_n"] == 0


@pytest.mark.parametrize("nothing", ["$", "$$\n$$", r"\boxed{\$ }"])
def test_dollar_signs_alone_are_no_answer(nothing):
    assert verify([candidate(nothing), candidate("7")], Task(), None)["self_consistency"] == 1


def test_a_correct_candidate_that_cannot_be_chosen_is_reported(caplog):
    verify([candidate(None, correct=True), candidate("7", correct=True)], Task(), None)
    assert "1 candidates are marked correct but state no answer" in caplog.text


def test_a_tie_goes_to_the_first_whether_or_not_it_is_right():
    pool = [candidate("7"), candidate("5")]
    for order, credit in ((pool, 1), (pool[::-1], 0)):
        found = verify(order, Task(), "prm")
        assert found["self_consistency"] == found["best_of_n"] == found["weighted_vote"] == credit


def test_problems_weigh_the_same_whatever_their_number_of_candidates():
    assert verify([candidate("7"), candidate("5", id="2"), candidate("7")], Task(), None)["pass_at_1"] == 0.5


def test_a_missing_score_is_an_error():
    with pytest.raises(DataError, match="no `score`"):
        verify([candidate("7")], Task(), "orm")


@pytest.mark.parametrize(("orm", "warns"), [(0.5, True), (0.51, False)])
def test_only_an_orm_that_has_not_beaten_voting_gets_a_warning(orm, warns, caplog):
    warn_of_a_weak_orm(Verification.model_construct(n=16, self_consistency=0.5, orm=orm))
    assert ("The ORM has not beaten majority voting" in caplog.text) == warns


@pytest.mark.parametrize(("pooling", "score"), [("min", 0.2), ("last", 0.5), ("product", 0.08), ("mean", 0.5)])
def test_pooling(pooling, score):
    assert solution_score([0.8, 0.2, 0.5], pooling) == pytest.approx(score)


def test_accuracy_against_n_averages_over_draws():
    pool = [candidate("7", [0.9, 0.9])] * 2 + [candidate(str(k)) for k in range(4)]
    curve = accuracy_against_n(evaluation.pools_of(pool, Task(), ["prm"]), draws=1500)
    assert [point["n"] for point in curve] == [1, 2, 4, 6]
    for point in curve:
        any_right = 1 - comb(4, point["n"]) / comb(6, point["n"])
        assert point["prm"] == point["pass_at_n"] == pytest.approx(any_right, abs=0.03)


@pytest.mark.parametrize("right", [0, 37, 100])
def test_the_interval_is_wilsons(right):
    assert wilson(right / 100, 100) == pytest.approx(
        tuple(binomtest(right, 100).proportion_ci(method="wilson")), abs=1e-6
    )


def test_mshep_verify_gives_all_five_verifiers_and_a_plot(tmp_path):
    pool = [candidate("7", [0.9, 0.8], score=0.1), *(candidate(a, [0.1, 0.9], score=0.9) for a in ("1/2", "0.5"))]
    write_records(source := tmp_path / "in.jsonl", pool)
    found = json.loads(mshep(f"verify {source} --plot {tmp_path}/plot.svg --json").stdout)
    keys = ("self_consistency", "orm", "orm_vote", "prm", "prm_vote", "best_of_n", "weighted_vote")
    assert [found[key] for key in keys] == [0, 0, 0, 1, 1, 1, 1]
    assert "PRM-weighted vote" in (tmp_path / "plot.svg").read_text()
    assert json.loads(mshep(f"verify {source} --pooling last --json").stdout)["best_of_n"] == 0
    assert "95% interval" in mshep(f"verify {source}").stdout


@pytest.mark.parametrize(("flags", "answer"), [("", "1"), ("--choose self_consistency", "2")])
def test_solutions_are_chosen_with_no_gold_answer(tmp_path, flags, answer):
    pool = [candidate(None, [1, 1]), candidate("2"), candidate("1", [0.9, 0.9]), candidate("2.0")]
    write_records(source := tmp_path / "in.jsonl", [row.model_copy(update={"answer": None}) for row in pool])
    assert "--out FILE" in mshep(f"verify {source}").stderr
    assert json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl {flags} --json").stdout) == {"written": 1}
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == [answer]


def test_processbench_f1_needs_the_exact_first_wrong_step():
    wrong = [
        candidate("7", scores, labels=[True, False]) for scores in ([0.6, 0.4], [0.4, 0.4], [0.6, 0.6], [0.4, 0.9])
    ]
    right = [candidate("7", scores, labels=[True, True]) for scores in ([0.5, 0.5], [0.9, 0.4])]
    found = processbench_f1(wrong + right, 0.5)
    assert (found["accuracy_on_wrong"], found["accuracy_on_right"], found["f1"]) == (0.25, 0.5, pytest.approx(1 / 3))
    assert processbench_f1(wrong + right, 0)["f1"] == 0


def test_a_chosen_solution_keeps_its_own_logits(tmp_path):
    pool = [candidate("5", [-1, 2], score=-3), candidate("7", [4, 3], score=2)]
    write_records(source := tmp_path / "in.jsonl", pool)
    mshep(f"verify {source} --out {tmp_path}/out.jsonl")
    (chosen,) = read_solutions(tmp_path / "out.jsonl")
    assert (chosen.step_scores, chosen.score, chosen.correct) == ([4, 3], 2, True)


def test_a_row_that_was_too_long_to_score_is_named_as_a_cause():
    with pytest.raises(DataError, match="--skip-too-long"):
        verify([candidate("7"), candidate("7").model_copy(update={"step_scores": None})], Task(), "prm")
