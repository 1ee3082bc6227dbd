from mshep_rl.data import Reading, read_solutions
from tests.unit.data.fakes import JARS, PRM800K, saved


def test_the_meaning_of_prm800ks_rating_0_is_a_setting(tmp_path):
    (solution,) = read_solutions(saved(tmp_path, [PRM800K]), reading=Reading(neutral="bad"))
    assert solution.labels == [True, False, True, False]


def test_omegaprms_flat_prefixes_lose_their_question(jsonl):
    nodes = [{"solution_prefix": f"{JARS}\n\n{text}", "mc_value": value} for text, value in (("a", 1.0), ("b", 0.0))]
    rows = read_solutions(jsonl({"question": JARS, "final_answer": "36", "reasoning_steps": nodes}))
    assert [(row.steps, row.labels) for row in rows] == [(["a"], [True]), (["b"], [False])]
