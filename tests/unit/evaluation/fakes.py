"""Candidates with known scores, and a generator that writes a known tree of steps."""

from mshep_rl.generation import Completion
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

TREE = {"": ["a", "b"], "a\n": ["x", "#### 1."], "b\n": ["y", "lost."], "a\nx\n": ["#### 2."], "b\ny\n": ["#### 7."]}
SCORES = {"a": 0.9, "b": 0.8, "x": 0.3, "y": 0.7, "#### 1": 0.5, "lost": 1.0, "#### 2": 1.0, "#### 7": 0.9}


class Tree:
    """Writes each next step of TREE in turn. A full stop marks the end of a response."""

    task = Task(answer_form="hashes")

    def generate(self, requests, sampling):
        assert sampling.stop == ("\n",)
        steps = (
            [TREE[request.prefix][k % len(TREE[request.prefix])] for k in range(request.n)] for request in requests
        )
        return [[Completion(step.strip("."), "end" if "." in step else "stop", 0, 3) for step in own] for own in steps]

    def close(self):
        pass


def candidate(answer, step_scores=(0.5, 0.5), id="1", **fields):
    """Returns a solution to a problem whose gold answer is 7."""
    steps = ["work\n", f"#### {answer}" if answer else "lost"]
    return Solution(id=id, problem="p", answer="7", steps=steps, step_scores=list(step_scores), **fields)


def sampled(answer, work="work", score=0.5, id="1", **fields):
    """Returns a graded solution to a problem whose gold answer is 4, with one score from both kinds of scorer."""
    scores = {"step_scores": [score, 1], "score": score}
    steps = [f"{work}\n", f"#### {answer}"]
    return Solution(id=id, problem="p", answer="4", steps=steps, correct=answer == 4, **scores, **fields)


POOL_WITH_COPIES = [sampled(5, "a", 0.9), sampled(5, "b", 0.8), sampled(4, "c", 0.3, copies=6)]


def labelled(scores, first_wrong, **fields):
    """Returns a scored solution whose steps spell their scores. `first_wrong` is -1 if all are good."""
    labels = [first_wrong < 0 or k < first_wrong for k in range(len(scores))]
    steps = list(map(str, scores))
    return Solution(id="1", problem="p", answer=None, steps=steps, labels=labels, step_scores=scores, **fields)
