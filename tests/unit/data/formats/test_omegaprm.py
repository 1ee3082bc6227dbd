from mshep_rl.data import read_solutions
from tests.unit.data.fakes import JARS


def test_omegaprms_flat_prefixes_lose_their_question(jsonl):
    nodes = [{"solution_prefix": f"{JARS}\n\n{text}", "mc_value": value} for text, value in (("a", 1.0), ("b", 0.0))]
    rows = read_solutions(jsonl({"question": JARS, "final_answer": "36", "reasoning_steps": nodes}))
    assert [(row.steps, row.labels) for row in rows] == [(["a"], [True]), (["b"], [False])]
