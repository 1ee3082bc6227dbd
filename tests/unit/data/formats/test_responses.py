import json

from mshep_rl.data import read_problems, read_solutions
from tests.helpers import mshep
from tests.unit.data.fakes import problems, saved


def test_a_pool_gives_each_candidate_its_own_score_and_verdict(tmp_path):
    row = {
        "question": "Add.",
        "answer": 3,
        "response": ["a\nb\n\nc", "d"],
        "pred_score": [[-1.5], [2]],
        "score": [0, 1],
    }
    first, second = read_solutions(saved(tmp_path, [row]))
    assert (first.id, first.answer, first.steps) == (second.id, "3", ["a\nb\n\n", "c"])
    assert [(s.score, s.correct) for s in (first, second)] == [(-1.5, False), (2, True)]


def test_a_pool_has_copies_for_each_response(jsonl):
    pool = {"problem": "p", "answer": 4, "response": ["4", "5"], "copies": [6, 2]}
    assert [row.copies for row in read_solutions(jsonl(pool))] == [6, 2]


def test_metamathqas_gold_answer_is_how_its_response_ends(tmp_path):
    rows = [{"query": "Add.", "response": f"So\n#### 1,200\nThe answer is: {end}"} for end in ("1,200", "2.5 \\pi")]
    assert [problem.answer for problem in read_problems(saved(tmp_path, rows))] == ["1200", "2.5 \\pi"]
    rows = [{"query": "Add.", "response": "One root is $\\boxed{2}$, so the sum is 5.\nThe answer is: 5"}]
    assert read_problems(saved(tmp_path, rows))[0].answer == "5"


def test_openrlhfs_prompts_take_the_tasks_template_and_are_read_back(tmp_path):
    path = saved(tmp_path, [{"question": "Add.", "answer": 3, "response": ["a", "b"]}])
    assert mshep(f"convert {path} {tmp_path}/out.jsonl --to openrlhf --task lab").exit_code == 0
    row = json.loads((tmp_path / "out.jsonl").read_bytes())
    assert (row["prompt"], row["label"]) == ("Add.\n", "3")
    assert [(p.problem, p.answer) for p in read_problems(tmp_path / "out.jsonl")] == [("Add.", "3")]


def test_openrlhfs_prompts_have_each_problem_once(jsonl, tmp_path):
    done = mshep(f"convert {jsonl(*problems(1, 1, 2))} {tmp_path}/out.jsonl --to openrlhf --json")
    assert json.loads(done.stdout)["written"] == 2
