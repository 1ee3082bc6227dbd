"""Labelling with a completer that is loaded already, under a task with a checker."""

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.generation import Completion, Sampling, sample_solutions
from mshep_rl.labeling import label_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Problem
from mshep_rl.tasks import Task
from tests import user_code

PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")


def test_sampling_and_labelling_ask_the_checker_with_the_rows_other_fields():
    class Writer:
        task = Task(checker=user_code.has_the_word)

        def generate(self, requests, sampling, advance=None):
            texts = {"": "a\nb\ndog", "a\n": "cat"}
            return [[Completion(texts.get(asked.prefix, "dog"), "end", 1, 1)] * asked.n for asked in requests]

    (solution,) = sample_solutions(Writer(), [PROBLEM.model_copy(update={"answer": None})], 1, Sampling())
    (labelled,), _ = label_solutions(Writer(), [solution], Label(n=2, strategy="exact"))
    assert (solution.correct, labelled.labels) == (False, [True, False, False])


def test_a_cut_where_there_is_no_whitespace_changes_neither_the_response_nor_a_prefix(tmp_path):
    class Writer:
        task = Task(checker=user_code.same_words, step_rule="(?<=,)")

        def generate(self, requests, sampling, advance=None):
            return [[Completion("1,2,3".removeprefix(asked.prefix), "end", 1, 1)] for asked in requests]

    row = {"id": "1", "problem": "p", "answer": "1,2,3"}
    write_jsonl(tmp_path / "in.jsonl", [row | {"response": "1,2,3"}])
    sampled = sample_solutions(Writer(), [Problem(**row)], 1, Sampling())
    mshep_rl.write_records(
        tmp_path / "out.jsonl", sampled + mshep_rl.read_solutions(tmp_path / "in.jsonl", task=Writer.task)
    )
    labelled, _ = label_solutions(Writer(), mshep_rl.read_solutions(tmp_path / "out.jsonl"), Label(n=1))
    assert [(solution.text, solution.labels) for solution in labelled] == [("1,2,3", [True] * 3)] * 2
