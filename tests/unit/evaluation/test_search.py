import pytest

from mshep_rl.evaluation.search import Search, beam_search
from mshep_rl.generation import Completion
from mshep_rl.generation.interface import before_stop
from mshep_rl.records import Problem
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.tasks import Task
from tests.unit.evaluation.fakes import SCORES, TREE, Tree


def search(**settings):
    scorer = load_scorer(lambda problem, steps: [SCORES[step.strip()] for step in steps])
    (beams,) = beam_search(Tree(), scorer, [Problem(id="1", problem="p", answer="7")], Search(branches=2, **settings))
    return beams[0]


def test_a_second_beam_finds_what_one_misses_and_a_missing_answer_never_wins():
    narrow, wide = search(beams=1), search(beams=2)
    assert (narrow.text, narrow.correct, narrow.generated_tokens) == ("a\n#### 1", False, 12)
    assert (wide.text, wide.correct, wide.step_scores) == ("b\ny\n#### 7", True, [0.8, 0.7, 0.9])


def test_a_beam_that_passes_a_limit_is_cut_off():
    assert search(beams=2, max_new_tokens=6).text == "a\n#### 1"
    assert (search(max_steps=1).cut_off, search(max_steps=1).correct) == (True, False)


def test_a_stop_text_ends_a_beam_even_across_steps(monkeypatch):
    monkeypatch.setitem(TREE, "", ["#### 7"])
    monkeypatch.setitem(TREE, "#### 7\n", ["x"])
    monkeypatch.setitem(TREE, "#### 7\nx\n", ["#### 2."])
    assert search().text == "#### 7\nx\n#### 2"
    assert (search(stop=["\nx"]).text, search(stop=["\nx"]).correct) == ("#### 7", True)


def test_with_negative_scores_a_blank_beam_does_not_crowd_out_a_real_step(monkeypatch):
    monkeypatch.setitem(TREE, "", ["", "b"])
    monkeypatch.setitem(TREE, "\n", ["lost."])
    for step, score in SCORES.items():
        monkeypatch.setitem(SCORES, step, score - 2)
    assert search(beams=1).text == "b\ny\n#### 7"


@pytest.mark.parametrize("marker", ["Step {}: ", "**Step {}:** ", "### Step {}: ", "步骤{}："])
def test_under_the_rule_marker_a_beam_grows_by_one_step(marker):
    steps = [f"{marker.format(1)}Add.\nIt is 7.\n", f"{marker.format(2)}Done.\n#### 7"]

    class Writer:
        task = Task(step_rule="marker", answer_form="hashes")

        def generate(self, requests, sampling):
            rest = "".join(steps).removeprefix(requests[0].prefix)
            step = before_stop(rest, sampling.stop)
            return [[Completion(step or rest, "stop" if step else "end", 0, 3)]]

    scorer = load_scorer(lambda problem, steps: [1.0] * len(steps))
    ((beam,),) = beam_search(Writer(), scorer, [Problem(id="1", problem="p", answer="7")], Search(beams=1, branches=1))
    assert (beam.steps, beam.generated_tokens) == (steps, 6)
