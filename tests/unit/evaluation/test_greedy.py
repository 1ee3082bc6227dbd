from mshep_rl.evaluation.greedy import accuracy, answer_metrics
from tests.unit.evaluation.fakes import candidate, sampled


def test_in_accuracy_a_problem_weighs_the_same_whatever_its_copies():
    assert accuracy([sampled(4, copies=7), sampled(5, id="2")]) == 0.5


def test_ungraded_answers_have_no_accuracy():
    assert answer_metrics([candidate("7", cut_off=True)]) == {"problems": 1, "cut_off": 1}
