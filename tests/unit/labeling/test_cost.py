"""The most that each strategy can cost."""

import json
import random

import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.generation import Completion
from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.cost import Cost, Outline, most_completions, total, upper_bound
from mshep_rl.tasks import Task
from tests.helpers import mshep
from tests.unit.labeling.fakes import LAB_ROW, Scripted, solution

SETTINGS = [
    {"strategy": "paper"},
    {"strategy": "exact"},
    {"strategy": "exact", "share": True},
    {"strategy": "fast"},
    {"strategy": "fast", "share": False},
    {"strategy": "fast", "check_share": 0.5},
    {"strategy": "adaptive"},
    {"strategy": "adaptive", "check_share": 0.5},
    {"strategy": "adaptive", "adaptive": {"keep_rollouts": 0}},
    {"strategy": "adaptive", "adaptive": {"draws": 3}},
    {"strategy": "adaptive", "adaptive": {"skip_unsolved": False}},
    {"strategy": "adaptive", "adaptive": {"guided": True}},
]


class Unlucky:
    """A completer that is seldom right, and whose solutions branch at random and all have the same length."""

    task = Task()

    def __init__(self, rng, steps):
        self.rng, self.steps = rng, steps

    def generate(self, requests, sampling, advance=None):
        return [[self.completion(request.prefix) for _ in range(request.n)] for request in requests]

    def completion(self, prefix, right_share=0.3):
        steps = self.rng.choices(["a\n", "b\n"], weights=[3, 1], k=self.steps - 1 - prefix.count("\n"))
        return Completion(f"{''.join(steps)}#### {7 * (self.rng.random() < right_share)}", "end", 1, 1)


def outline(row):
    return Outline(row.steps, lengths=range(len(row.steps) + 1), correct=row.steps[-1] == "#### 7", answer="7")


@pytest.mark.parametrize("keys", SETTINGS, ids=str)
def test_no_labelling_draws_more_than_its_bound(keys):
    rng, settings = random.Random(0), Label(n=4, **keys)
    for _ in range(60):
        completer = Unlucky(rng, steps=rng.randint(1, 12))
        texts = [completer.completion("").text for _ in range(rng.randint(1, 5))]
        scores = [rng.random() for _ in range(completer.steps)]
        rows = [solution(*text.splitlines(keepends=True), step_scores=scores) for text in texts]
        drawn = label_solutions(completer, rows, settings)[1].completions
        assert drawn <= upper_bound([outline(row) for row in rows], settings).completions
        assert drawn <= most_completions(len(rows), completer.steps, settings)


def test_the_bound_of_a_search_is_reached_when_every_probe_takes_all_its_completions():
    steps = [f"s{k}\n" for k in range(20)]
    completer = Scripted({"".join(steps[: k + 1]): "0007" for k in range(20)})
    row, settings = solution(*steps, "#### 0"), Label(n=4, strategy="fast", share=False)
    drawn = label_solutions(completer, [row], settings)[1].completions
    assert drawn == upper_bound([outline(row)], settings).completions == 4 * 6


def before_sampling(**keys):
    return most_completions(solutions=15, steps=12, settings=Label(**keys))


def test_before_sampling_a_cheaper_strategy_has_a_lower_bound():
    exact, fast = before_sampling(strategy="exact"), before_sampling(strategy="fast")
    assert 15 * 11 * 8 == exact > fast > before_sampling(adaptive={"keep_rollouts": 0})


def test_the_bound_of_adaptive_covers_the_searches_of_the_completions_that_it_keeps():
    assert before_sampling(adaptive={"keep_rollouts": 15}) == 2 * before_sampling(adaptive={"keep_rollouts": 0})


def test_adaptive_spends_nothing_on_a_problem_that_n_solutions_have_not_solved():
    assert upper_bound([outline(solution("a", "#### 0"))] * 8, Label()) == Cost()


@pytest.mark.parametrize("method", ["rule", "consensus"])
def test_no_other_method_has_a_bound(method, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [LAB_ROW])
    result = mshep(f"label none {tmp_path}/in.jsonl method={method} --task lab --bound")
    assert "--bound is for Monte-Carlo" in result.stderr


def test_the_largest_values_are_taken_field_by_field():
    assert total([Cost(1, 9), Cost(2, 8), Cost(3, 7)], largest=2) == Cost(5, 17)


@pytest.fixture
def label(lab_model, tmp_path):
    """Runs `mshep label` on a right and a wrong solution that share their first step."""
    right, wrong = ["#1 1\n", "#2 2\n", "#### 7"], ["#1 1\n", "#2 3\n", "#3 4\n", "#### 8"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Start 1", "answer": 7, "steps": own} for own in (right, wrong)])
    (tmp_path / "task.yaml").write_text("answer_form: hashes")
    return lambda more: mshep(f"label {lab_model} {tmp_path}/in.jsonl n=3 --task {tmp_path}/task.yaml --json {more}")


def test_the_command_gives_a_bound_that_holds_for_each_strategy(label, tmp_path):
    bounds = json.loads(label("max_new_tokens=3 --bound").stdout)
    completions = {name: bound["completions"] for name, bound in bounds.items()}
    assert completions == {"paper": 15, "exact": 15, "fast": 6, "adaptive": 27}
    for name, bound in bounds.items():
        ledger = json.loads(label(f"max_new_tokens=3 strategy={name} --out {tmp_path}/{name}.jsonl").stdout)
        assert 0 < ledger["completions"] <= bound["completions"]
        assert ledger["generated_tokens"] <= bound["generated_tokens"]


def test_too_low_a_limit_is_warned_of_with_the_bound_as_in_a_run(label, tmp_path):
    assert "goes on for more than max_new_tokens=3" in label("max_new_tokens=3 --bound").stderr
    assert "goes on for more" in label(f"max_new_tokens=3 --out {tmp_path}/out.jsonl").stderr
    assert "goes on for more" not in label("max_new_tokens=40 --bound").stderr
