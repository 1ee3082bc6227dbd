import json

import pytest

from mshep_rl.data import read_problems, read_solutions
from mshep_rl.errors import DataError
from tests.unit.data.fakes import JARS, saved_text


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"answer": 72}, "72"),
        ({"answer": 72.0}, "72"),
        ({"answer": 0}, "0"),
        ({"answer": 1e-7}, "0.0000001"),
        ({"answer": "#### 2,3"}, "2,3"),
        ({"final_answer": " x "}, "x"),
        ({"solution": r"so \boxed{\frac{1}{2}}."}, r"\frac{1}{2}"),
        ({"answer": ""}, None),
    ],
)
def test_a_gold_answer_is_read_as_text(tmp_path, fields, answer):
    assert read_problems(saved_text(tmp_path, json.dumps({"problem": "p", **fields})))[0].answer == answer


@pytest.mark.parametrize(
    ("stored", "gold"),
    [
        *((text, None) for text in ("null", "NaN", "None", "proof", "N/A", "not found", "?", "[]", ["nan"], "['']")),
        *((text, None) for text in ("Proof.", "\\text{proof}", "see solution", "略", "[nan]", "a\n#### null")),
        *((text, "36") for text in ("['36']", '[ "36" ]', "[36]", "[['36']]", "('36',)", ["36", "36.0"])),
        *((text, "2, 3") for text in (["2\n", "3\n"], "['2', '3']", "['2' '3']")),
        *((text, text) for text in ("[1, 2]", "\\text{None}", "undefined", "N", "f'(x)")),
        *((f"['{text}']", text) for text in ("\\frac{1}{2}", "\\nu", "2\\theta")),
        (json.dumps(["\\theta"]), "\\theta"),
    ],
)
def test_a_placeholder_is_no_answer_and_a_list_gives_its_parts(stored, gold, jsonl):
    assert read_problems(jsonl({"problem": JARS, "answer": stored}))[0].answer == gold


def test_a_saved_solution_keeps_its_answer(jsonl, caplog):
    rows = [{"id": str(k), "problem": JARS, "answer": text, "steps": ["a"]} for k, text in enumerate(("None", "[5]"))]
    assert [row.answer for row in read_solutions(jsonl(*rows))] == ["None", "[5]"] and "placeholder" in caplog.text


def test_a_proof_takes_no_answer_from_its_solution(jsonl):
    with pytest.raises(DataError, match="placeholder"):
        read_problems(jsonl({"problem": JARS, "answer": "proof", "solution": "\\boxed{0}"}), need_answers=True)


@pytest.mark.parametrize(
    "command", ["frac{1}{2}", "beta", "times 3", "text{ cm}", "right)", "neq 3", "ne 3", "tanh x", "rfloor"]
)
def test_a_gold_answer_whose_backslash_json_has_eaten_is_refused(command, tmp_path):
    (tmp_path / "in.jsonl").write_text(f'{{"problem": "Why?", "answer": "2 \\{command}"}}')
    with pytest.raises(DataError, match=rf"line 1: the gold answer holds the control character .* \\\\{command[:2]}"):
        read_problems(tmp_path / "in.jsonl")


EATEN = ["So \boxed{2}.", "So \\boxed{\frac12}."]


@pytest.mark.parametrize("solution", EATEN)
def test_a_solution_whose_answer_has_lost_a_backslash_is_refused(solution, jsonl):
    with pytest.raises(DataError, match="control character"):
        read_problems(jsonl({"problem": "Why?", "solution": solution}))


@pytest.mark.parametrize("problem", EATEN)
def test_a_problem_that_has_lost_a_backslash_is_only_warned_of(problem, jsonl, caplog):
    assert read_problems(jsonl({"problem": problem, "answer": "2"}))
    assert "the problem holds the control" in caplog.text
