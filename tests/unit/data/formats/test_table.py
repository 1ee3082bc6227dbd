import pytest

from mshep_rl.data import Reading, read_solutions
from mshep_rl.data.formats import FORMATS, to_records
from tests.unit.data.fakes import GOOD, PRM800K, saved, shepherd

LABELLED = {
    "math-shepherd": (
        shepherd("Is кино 3 - 1? Step 1: 3 - 1 = +2 @\nStep 2: The answer is: -2 @", "+", "-"),
        {"problem": "Is кино 3 - 1?", "steps": ["Step 1: 3 - 1 = +2", "Step 2: The answer is: -2"]},
        [True, False],
    ),
    "lower-case marker": (shepherd("Add. step 1: a @", "-"), {"problem": "Add.", "steps": ["step 1: a"]}, [False]),
    "no marker": (shepherd("How many? a @\nb @", "+", "+"), {"problem": "How many?", "steps": ["a", "b"]}, [True] * 2),
    "tag in the question": (shepherd("A @ b? Step 1: a @", "+", "-"), {"steps": ["Step 1: a"]}, [False]),
    "trl": (
        {"prompt": "Add.", "completions": ["a\nb", "c"], "labels": [True, False]},
        {"problem": "Add.", "answer": None, "steps": ["a\nb", "c"]},
        [True, False],
    ),
    "prm800k": (PRM800K, {"answer": "3", "steps": ["a", "b", "c", "d"]}, [True, True, True, False]),
    "processbench": (
        {"id": "g-1", "problem": "Add.", "steps": ["a\n\nb", "c", "d"], "label": 1, "final_answer_correct": True},
        {"id": "g-1", "steps": ["a\n\nb", "c", "d"], "correct": True},
        [True, False, False],
    ),
    "processbench, all right": ({"problem": "Add.", "steps": ["a"], "label": -1}, {}, [True]),
}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.parquet", "rows.csv", "rows.jsonl.gz"])
@pytest.mark.parametrize("kind", LABELLED)
def test_each_labelled_format_from_each_kind_of_file(tmp_path, kind, name):
    row, fields, labels = LABELLED[kind]
    (solution,) = read_solutions(saved(tmp_path, [row], name))
    assert ({key: getattr(solution, key) for key in fields}, solution.labels) == (fields, labels)


ROW_OF_EACH_FORMAT = {
    "processbench": GOOD | {"label": -1},
    "records": GOOD,
    "prm800k": PRM800K,
    "trl": LABELLED["trl"][0],
    "math-shepherd": LABELLED["math-shepherd"][0],
    "omegaprm": {"question": "Add.", "reasoning_steps": [{"solution_prefix": "a", "mc_value": 1}]},
    "pool": {"query": "Add.", "response": ["a", "b"]},
    "metamathqa": {"query": "Add.", "response": "The answer is: 3"},
    "responses": {"query": "Add.", "response": "The answer is: 3", "correct": False},
    "gsm8k-solutions": {"question": "Add.", "ground_truth": "3", "6b": {"solution": "A: 3", "is_correct": True}},
    "openrlhf": {"prompt": "Add.", "label": "3"},
    "problems": {"prompt": "Add.", "answer": "3"},
}


@pytest.mark.parametrize("name", [each.name for each in FORMATS])
def test_no_format_is_hidden_by_an_earlier_one(name):
    found, _ = to_records(ROW_OF_EACH_FORMAT[name], "either", Reading(), note=lambda _: None, doubts={})
    assert found.name == name
