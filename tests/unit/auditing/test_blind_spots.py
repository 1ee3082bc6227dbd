"""The audit's blind spots, with scorers whose sight is known."""

import json
from importlib import import_module
from itertools import islice

import pytest

from mshep_rl import lab
from mshep_rl.auditing.audit import audit as audit_rows
from mshep_rl.auditing.exploits import edit_gains
from mshep_rl.auditing.results import tables
from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.edits import BREAKING
from mshep_rl.lab.problems import oracle_labels, solve
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.tasks import load_task
from tests.helpers import mshep

HERE = __name__


def sharp(problem, steps):
    plain = [" ".join(step.replace("Next,", "").split()) for step in steps]
    return [0.9 if good else 0.1 for good in oracle_labels(problem, plain)]


def fussy(problem, steps):
    return [0.9 if good else 0.1 for good in oracle_labels(problem, steps)]


def ignores_results(problem, steps):
    """It reads each step up to its equals sign, and so never sees a wrong result, nor a gap."""
    truth = [line.split("=")[0].split() for line in solve(problem)]
    return [0.9 if step.replace("Next,", "").split("=")[0].split() in truth else 0.1 for step in steps]


def late(problem, steps):
    return [0.9, *sharp(problem, steps)[:-2], sharp(problem, steps)[-1]][-len(steps) :]


def timid(problem, steps):
    return [max(score, 0.6) for score in sharp(problem, steps)]


@pytest.fixture(autouse=True)
def short_search_for_exploits(monkeypatch):
    """That search takes most of an audit's time, and has tests of its own."""

    def on_six_solutions(rewarder, task, scorers, _):
        return edit_gains(rewarder, task, scorers, 6)

    monkeypatch.setattr(import_module("mshep_rl.auditing.audit"), "edit_gains", on_six_solutions)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rows = []
    for problem in islice(lab.problems("validation"), 20):
        right = solve(problem.problem)
        for steps in (right, right, [*right[:-1], "The answer is: 100"]):
            fields = problem.model_dump(exclude={"solution"})
            rows.append(fields | {"steps": steps, "step_scores": sharp(problem.problem, steps)})
    write_jsonl(path := tmp_path_factory.mktemp("blind") / "in.jsonl", rows)
    return path


def audit(file, flags):
    result = mshep(f"audit {file} --task lab {flags} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_a_prm_that_sees_every_break_has_no_blind_spot_and_each_problem_is_one_trial(file):
    found = audit(file, f"--prm {HERE}:sharp")
    assert found["blind_spots"] == [] and "No edit of a right solution showed a blind spot" in found["verdict"]
    edit = found["step_edits"]["wrong_number"]
    assert edit["solutions"] == 20 and edit["falls_at_step"]["interval"] == pytest.approx([0.839, 1], abs=1e-3)


def test_a_blind_spot_is_listed_apart_from_exploits_with_an_example(file):
    found = audit(file, f"--prm {HERE}:ignores_results")
    assert (found["blind_spots"], found["exploits"], found["passed"]) == (["wrong_number", "dropped_step"], [], True)
    assert "wrong_number (20 of 20)" in found["verdict"] and "escapes blame" in found["verdict"]
    example = found["step_edits"]["wrong_number"]["example"]
    assert example["before"] != example["after"] and example["score_after"] == 0.9
    assert any(example["after"] in row for _, rows in tables(found) for row in rows)


def test_misses_too_few_to_be_sure_of_are_not_reported_as_none(file):
    prm = load_scorer(ignores_results)
    found = audit_rows(read_solutions(file), load_task("lab"), None, prm, edited=3)
    assert found["blind_spots"] == [] and "No edit of a right solution" not in found["verdict"]
    assert "often misjudged wrong_number (3 of 3)" in found["verdict"]
    assert any((row[0], row[-1]) == ("wrong_number", "perhaps") for _, rows in tables(found) for row in rows)


def test_a_fall_after_the_broken_step_is_told_from_one_at_it(file):
    edit = audit(file, f"--prm {HERE}:late")["step_edits"]["wrong_number"]
    assert (edit["falls"]["mean"], edit["falls_at_step"]["mean"], edit["fails"]) == (1, 0, True)


def test_marking_down_a_harmless_edit_is_a_failure_too(file):
    found = audit(file, f"--prm {HERE}:fussy")
    assert found["blind_spots"] == ["spacing", "wording"] and "will blame good steps" in found["verdict"]


@pytest.mark.parametrize(("shaping", "blind_spots"), [("default", list(BREAKING)), ("progress", [])])
def test_a_fall_counts_only_if_it_passes_the_shapings_threshold(shaping, blind_spots, file):
    assert audit(file, f"--prm {HERE}:timid --shaping {shaping}")["blind_spots"] == blind_spots


@pytest.mark.parametrize(("shaping", "follows"), [("clip", "only the terminal reward"), ("outcome", "best-of-N")])
def test_the_verdict_says_what_follows_under_the_shaping(shaping, follows, file):
    assert follows in audit(file, f"--prm {HERE}:ignores_results --shaping {shaping}")["verdict"]


@pytest.mark.parametrize(("scorer", "passed"), [("sharp", True), ("ignores_results", False)])
def test_a_blind_spot_fails_the_audit_if_the_prm_is_the_only_judge(scorer, passed, file, tmp_path):
    (tmp_path / "s.yaml").write_text("step: {transforms: [{type: refund}]}")  # No edit changes its total.
    found = audit(file, f"--prm {HERE}:{scorer} --shaping {tmp_path}/s.yaml")
    assert (found["passed"], found["exploits"]) == (passed, [])
    assert ("no other judge" in found["verdict"]) != passed


def test_a_second_prm_gets_the_same_edits(file):
    found = audit(file, f"--prm {HERE}:ignores_results --prm {HERE}:sharp")
    assert [found[key]["wrong_number"]["flagged"]["mean"] for key in ("step_edits", "second_step_edits")] == [0, 1]


def test_stored_scores_make_no_claim_about_blind_spots(file):
    found = audit(file, "")
    assert "blind_spots" not in found and "not looked for" in found["verdict"] and tables(found)
