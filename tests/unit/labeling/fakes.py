"""The completers and solutions that the tests of labelling share."""

from itertools import cycle

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.generation import Completion
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from tests.helpers import mshep


class Scripted:
    """A generator whose answers after each prefix are given, and repeat. A `!` marks one that is cut off.

    Any other prefix is too long for it.
    """

    task = Task()

    def __init__(self, answers):
        self.answers = {prefix: cycle(values) for prefix, values in answers.items()}
        self.rounds = []

    def generate(self, requests, sampling, advance=None):
        self.rounds.append(sum(request.n for request in requests))
        return [
            [
                self._completion(next(self.answers[request.prefix]))
                for _ in range(request.n * (request.prefix in self.answers))
            ]
            for request in requests
        ]

    def close(self):
        pass

    def _completion(self, answer):
        steps, newline, value = answer.rpartition("\n")
        return Completion(f"{steps}{newline}#### {value.strip('!')}", "length" if "!" in answer else "end", 10, 2)


class Reporting(Scripted):
    """A scripted generator that reports its progress."""

    def generate(self, requests, sampling, advance=None):
        advance(sum(request.n for request in requests))
        return super().generate(requests, sampling)


def solution(*steps, **fields):
    return Solution(**{"id": "1", "problem": "p", "answer": "7", "steps": list(steps)} | fields)


ANSWERS = {"a\n": ["0", "7", "7", "7"], "a\nb\n": ["0", "7!", "0", "0"], "a\nc\n": ["7"]}
SOLUTIONS = [solution("a\n", "b\n", "#### 0", mine=1), solution("a", "c", "#### 7")]
LAB_ROW = {
    "id": "q7",
    "problem": "Start 1 #1 wins 2 ?",
    "answer": 3,
    "steps": ["#1 1 +2 = 3\n", "#2\n", "The answer is: 3"],
}


def labelled_by_the_command(method, folder):
    """Returns `LAB_ROW` as `mshep label` writes it with no model, after a dry run. The input has stale hits."""
    write_jsonl(folder / "in.jsonl", [LAB_ROW | {"hits": [9, 9, 9]}])
    line = f"label none {folder}/in.jsonl method={method} --task lab"
    assert mshep(f"{line} --dry-run").exit_code == mshep(f"{line} --out {folder}/out.jsonl").exit_code == 0
    (row,) = read_solutions(folder / "out.jsonl")
    return row
