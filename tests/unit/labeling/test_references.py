"""The right solutions that a wrong one is compared with."""

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.labeling import Label, label_solutions
from tests.helpers import mshep
from tests.unit.labeling.fakes import solution

WORKED = "16 - 7 = <<16-7=9>>9 eggs\n9 * 2 = $<<9*2=18>>18\n#### 18"


def test_right_samples_are_references_and_a_worked_solution_with_a_wrong_answer_is_not():
    rows = [solution("= 1", "= 2", "#### 0"), solution("= 1", "#### 7"), solution("= 2", "#### 0", id="2")]
    rows = [row.model_copy(update={"solution": "= 2\n#### 5"}) for row in rows]
    labelled, ledger = label_solutions(None, rows, Label(method="rule"))
    assert [row.labels for row in labelled] == [[True, False, False], [True, True], [False, False]]
    assert ledger.own["problems_without_references"] == 1


def test_references_come_from_another_file_by_their_wording(tmp_path):
    write_jsonl(tmp_path / "gsm8k.jsonl", [{"question": "How  many?", "answer": WORKED}])
    row = {"id": "x", "problem": "how many?", "steps": ["16-7=9", "9+2=11", "So 11."], "final_answer_correct": False}
    write_jsonl(tmp_path / "in.jsonl", [row | {"label": 1}])
    line = f"label none {tmp_path}/in.jsonl method=rule references={tmp_path}/gsm8k.jsonl --task gsm8k"
    assert mshep(f"{line} --out {tmp_path}/out.jsonl").exit_code == 0
    assert mshep_rl.read_solutions(tmp_path / "out.jsonl")[0].labels == [True, False, False]
