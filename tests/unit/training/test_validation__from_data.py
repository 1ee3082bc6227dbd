from mshep_rl.records import Solution
from mshep_rl.training.validation import report


def test_validation_counts_a_solution_as_often_as_it_was_sampled():
    def candidate(answer, **fields):
        return Solution(id="1", problem="p", answer="4", steps=[f"#### {answer}"], correct=answer == 4, **fields)

    scored = [(candidate(5), 0.9), (candidate(5), 0.8), (candidate(4, copies=6), 0.3)]
    metrics = report([(0.9, True), (0.1, False)], scored)
    assert (metrics["pass_at_1"], metrics["candidates_a_problem"]) == (0.75, 8)
