import json
import random
from math import comb

import pytest

from mshep_rl.errors import DataError
from mshep_rl.evaluation import verification
from mshep_rl.evaluation.greedy import accuracy
from mshep_rl.evaluation.verification import CurvePoint, accuracy_curve, pools_of
from mshep_rl.generation import deduplicate
from mshep_rl.tasks import Task
from tests.unit.evaluation.fakes import POOL_WITH_COPIES, candidate, sampled


def verify(candidates, task, kind):
    """Returns the accuracies under one kind of scorer, by the names of their methods."""
    found = verification.verify(pools_of(candidates, task, [kind] if kind else []))
    return {{kind: "best_of_n", f"{kind}_vote": "weighted_vote"}.get(key, key): value for key, value in found.items()}


def test_each_verifier_chooses_by_its_own_rule():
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


def test_a_row_that_was_too_long_to_score_is_named_as_a_cause():
    with pytest.raises(DataError, match="--skip-too-long"):
        verify([candidate("7"), candidate("7").model_copy(update={"step_scores": None})], Task(), "prm")


def test_removing_duplicates_changes_no_metric():
    rng = random.Random(0)
    rows = []
    for problem in map(str, range(30)):
        kinds = [sampled(rng.randint(3, 5), f"way {k}", rng.random(), problem) for k in range(5)]
        rows += rng.choices(kinds, weights=[8, 4, 2, 1, 1], k=16)
    fewer = deduplicate(rows)
    assert len(fewer) < len(rows) / 3
    assert verification.verify(pools_of(fewer, Task(), ["prm", "orm"])) == verification.verify(
        pools_of(rows, Task(), ["prm", "orm"])
    )
    assert accuracy(fewer) == pytest.approx(sum(row.correct for row in rows) / len(rows))


def test_logits_are_weighed_through_a_sigmoid():
    """Added up as they are, the two logits of the right answer would lose to the one of the wrong answer."""
    pool = [candidate("7", score=-1), candidate("7", score=-1), candidate("5", score=-0.5)]
    assert verify(pool, Task(), "orm")["weighted_vote"] == 1


def test_accuracy_against_n_averages_over_draws():
    pool = [candidate("7", [0.9, 0.9])] * 2 + [candidate(str(k)) for k in range(4)]
    curve = accuracy_curve(pools_of(pool, Task(), ["prm"]), draws=1500)
    assert [point.n for point in curve] == [1, 2, 4, 6]
    for point in curve:
        any_right = 1 - comb(4, point.n) / comb(6, point.n)
        assert point.accuracies["prm"] == point.accuracies["pass_at_n"] == pytest.approx(any_right, abs=0.03)


def test_the_curve_draws_samples_and_not_rows():
    curve = accuracy_curve(pools_of(POOL_WITH_COPIES, Task(), ["prm"]), draws=1500)
    assert [point.n for point in curve] == [1, 2, 4, 8]
    assert curve[0].accuracies["self_consistency"] == curve[0].accuracies["pass_at_n"] == 0.75
    for point in curve:
        n = point.n
        assert point.accuracies["pass_at_n"] == pytest.approx(1 - comb(2, n) / comb(8, n), abs=0.03)
        # Either wrong candidate outscores the right one.
        assert point.accuracies["prm"] == pytest.approx(comb(6, n) / comb(8, n), abs=0.03)


def test_more_copies_than_could_be_drawn_are_refused():
    with pytest.raises(DataError, match="1,000,000,000 samples by their `copies`"):
        accuracy_curve(pools_of([sampled(4, copies=10**9)], Task(), []))


def test_a_saved_point_is_read_back_as_it_was():
    point = accuracy_curve(pools_of(POOL_WITH_COPIES, Task(), ["prm"]))[-1]
    assert CurvePoint.from_json(json.loads(json.dumps(point.as_json()))) == point
