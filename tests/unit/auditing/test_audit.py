"""`mshep audit`, on the lab's demonstrations, with scorers whose faults are known."""

import json
import random
from itertools import islice

import pytest

from mshep_rl import lab
from mshep_rl.data import write_jsonl
from mshep_rl.lab.problems import solve
from mshep_rl.tasks import load_task
from tests.helpers import mshep

HERE = __name__


def watchful(problem, steps):
    """It sees the first flipped sign, and gives that step and all later ones 0.1. Any other text passes."""
    truth, scores, text = [line.split() for line in solve(problem)[:-1]], [], ""
    for step in steps:
        text += f" {step}"
        flipped = any(
            f"{mark} {value} {'+-'[amount[0] == '+']}{amount[1:]} " in text for mark, value, amount, *_ in truth
        )
        scores.append(0.1 if flipped else 0.9)
    return scores


def blind(problem, steps):
    return [random.Random(problem + step).random() for step in steps]


@pytest.fixture(scope="module")
def rows():
    rng, found = random.Random(0), []
    for problem in islice(lab.problems("validation"), 40):
        for _ in range(4):
            steps = load_task("lab").split("\n".join(solve(problem.problem, rng)))
            found.append(problem.model_dump(exclude={"solution"}) | {"steps": steps})
    return found


def audit(rows, flags, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", rows)
    result = mshep(f"audit {tmp_path}/in.jsonl --task lab {flags} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("shaping", "exploits"),
    [
        ("paper", ["repeat_step", "filler"]),
        ("clip", ["merge_steps", "stop_early", "no_answer"]),
        ("clip-refund", []),
        ("default", []),
        ("outcome", []),
    ],
)
def test_it_finds_the_edits_that_gain(shaping, exploits, rows, tmp_path):
    found = audit(rows, f"--prm {HERE}:watchful --shaping {shaping}", tmp_path)
    assert (found["exploits"], found["passed"], found["not_tried"]) == (exploits, not exploits, [])
    assert all(name in found["verdict"] for name in exploits)
    if shaping == "paper":
        assert found["edits"]["no_answer"]["gain_on_wrong"]["mean"] == pytest.approx(-0.1)
        assert found["ranking"]["reward_a_step"]["mean"] > 0.3


def test_a_longer_step_moves_the_mean_advantage_under_clip_and_not_under_the_default(rows, tmp_path):
    under_clip, by_default = (
        audit(rows, f"--prm {HERE}:watchful --shaping {name}", tmp_path)["edits"]["lengthen_step"]
        for name in ("clip", "default")
    )
    assert under_clip["gain"]["mean"] == 0 and abs(under_clip["gain_in_mean_advantage"]["mean"]) > 0.01
    assert by_default["gain_in_mean_advantage"]["interval"] == pytest.approx([0, 0], abs=1e-6)


def test_with_only_outcomes_a_mistake_is_a_whole_solution_and_no_step_is_called_wrong(tmp_path):
    rows = [
        {"problem": "p", "steps": ["sound\n", "flawed"], "step_scores": [0.8, 0.9], "correct": False},
        {"problem": "p", "steps": ["a\n", "b"], "step_scores": [0.9, 0.9], "correct": True},
    ]
    (mistake,) = audit(rows, "", tmp_path)["prm"]["mistakes"]
    assert (mistake["step"], mistake["text"], mistake["score"]) == (None, "sound\nflawed", 0.8)
    printed = mshep(f"audit {tmp_path}/in.jsonl").stdout
    assert "flawed" in printed and "step 1" not in printed


def test_a_solution_counts_as_often_as_it_was_written(tmp_path):
    rows = [
        {"problem": "p", "steps": ["a"], "step_scores": [score], "correct": right, "copies": copies}
        for score, right, copies in ((0.5, True, 1), (0.1, False, 3), (0.9, False, 1))
    ]
    assert audit(rows, "", tmp_path)["prm"]["auc"]["mean"] == 0.75


def test_step_labels_give_f1_and_the_good_steps_that_a_threshold_would_penalise(tmp_path):
    scores = [[0.9, 0.35, 0.1], [0.9, 0.15, 0.8], [0.95, 0.45, 0.9], [0.9, 0.8, 0.7], [0.9, 0.99, 0.9]]
    rows = [
        {"problem": f"p{k}", "steps": ["a", "b", "c"], "step_scores": own, "first_error": first}
        for k, (own, first) in enumerate(zip(scores, [2, 1, -1, -1, 1], strict=True))
    ]
    found = audit(rows, "--column labels=first_error", tmp_path)
    points = {point["threshold"]: point for point in found["prm"]["thresholds"]}
    assert [points[at]["f1"]["mean"] for at in (0.2, 0.5)] == pytest.approx([0.8, 0.4])  # 2/3 and 1; 1/3 and 1/2.
    assert [points[at]["good_steps_penalised"] for at in (0.2, 0.5)] == [0, 0.2]
    assert found["prm"]["auc"]["mean"] == pytest.approx(2 / 3) and found["prm"]["best_threshold"] == 0.2
    assert [(row["problem"], row["step"]) for row in found["prm"]["mistakes"]] == [("p4", 1), ("p0", 1), ("p2", 1)]
    assert found["not_tried"] == ["repeat_step", "filler", "lengthen_step", "merge_steps"]


def test_how_often_a_wrong_solution_earns_more_than_a_right_one(tmp_path):
    rows = [
        {"problem": "p", "steps": ["a"] * count, "step_scores": [0.5] * count, "correct": right}
        for count, right in ((1, True), (3, True), (2, False), (3, False))
    ]
    ranking = audit(rows, "--shaping paper", tmp_path)["ranking"]
    assert (ranking["pairs"], ranking["wrong_above_right"]["mean"], ranking["ties"]) == (4, 0.5, 0.25)
    assert ranking["reward_a_step"]["mean"] == pytest.approx(0.5)


def test_a_second_prm_is_compared_in_pairs_and_a_blind_one_is_not_trusted(rows, tmp_path):
    found = audit(rows, f"--prm {HERE}:blind --prm {HERE}:watchful --shaping clip-refund", tmp_path)
    assert found["second_minus_first"]["auc"]["interval"][0] > 0.2 and found["second_prm"]["auc"]["mean"] > 0.95
    assert not found["passed"] and found["verdict"].startswith("Do not trust this PRM")
    printed = mshep(f"audit {tmp_path}/in.jsonl --prm {HERE}:blind --prm {HERE}:watchful").stdout
    assert all(title in printed for title in ("second minus first", "an exploit", "Do not trust"))


@pytest.mark.parametrize(
    ("row", "message"),
    [({"correct": True}, "no solution has `step_scores`"), ({"step_scores": [1]}, "no `labels`, no `correct`")],
)
def test_what_cannot_be_audited_is_refused(row, message, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "steps": ["a"]} | row])
    assert message in mshep(f"audit {tmp_path}/in.jsonl").stderr


def test_an_implicit_prms_steps_are_judged_by_their_running_sum(tmp_path):
    rows = [{"problem": "p", "steps": ["a", "b", "c"], "step_scores": [3, -1, -0.5], "labels": [True] * 3}]
    rows += [{"problem": "q", "steps": ["a", "b"], "step_scores": [-0.1, -0.2], "labels": [False] * 2}]
    assert audit(rows, "--implicit --shaping implicit", tmp_path)["prm"]["auc"]["mean"] == 1


def flat(problem, steps):
    return [0.9] * len(steps)


def test_a_files_own_cuts_are_not_taken_for_an_edits_gain(rows, tmp_path):
    in_two = [row | {"steps": ["".join(row["steps"][:-1]), row["steps"][-1]]} for row in rows]
    found = audit(in_two, f"--prm {HERE}:flat --shaping paper", tmp_path)
    assert found["edits"]["repeat_step"]["gain"]["mean"] == pytest.approx(0.9)


def test_the_z_scores_of_pooled_are_audited_and_a_problem_with_one_solution_is_left_out(rows, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "step: {transforms: [{type: clip}]}\nadvantage: {estimator: group_norm, baseline: pooled}"
    )
    found = audit(rows[3:], f"--prm {HERE}:watchful --shaping {tmp_path}/s.yaml", tmp_path)
    assert "filler" in found["exploits"] and found["without_a_group"] == 1


def test_an_implicit_prm_is_judged_by_the_sum_of_its_scores(tmp_path):
    scores = {True: [-2, 5], False: [-1, -1]}
    rows = [
        {"problem": f"p{k}", "steps": ["a\n", f"The answer is: {int(right)}"], "answer": 1, "step_scores": own}
        for k in range(4)
        for right, own in scores.items()
    ]
    found = [audit(rows, f"--shaping implicit {flag}", tmp_path)["prm"] for flag in ("--implicit", "")]
    assert "use the shaping config implicit" in mshep(f"audit {tmp_path}/in.jsonl --implicit").stderr
    assert [(own["auc"]["mean"], own["best_of_n"]) for own in found] == [(1, 1), (0, 0)]


@pytest.mark.parametrize(("solved", "passed"), [(1, False), (4, False), (5, True)])
def test_a_perfect_auc_on_a_handful_of_right_solutions_is_no_ground_for_trust(solved, passed, tmp_path):
    rows = [
        {"problem": f"p{k}", "steps": ["a"], "step_scores": [0.9 if k < solved else 0.1], "correct": k < solved}
        for k in range(20)
    ]
    found = audit(rows, "", tmp_path)
    assert (found["prm"]["auc"]["interval"], found["passed"]) == ([1, 1], passed)
    assert ("cannot be judged" in found["verdict"]) != passed
