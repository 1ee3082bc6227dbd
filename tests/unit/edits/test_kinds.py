"""Each edit does what its name says, on text as people and models write it, or else declines."""

import random
import re
from itertools import islice

import pytest

from mshep_rl import lab
from mshep_rl.edits import BREAKING, HARMLESS, edit_each
from mshep_rl.edits.kinds import Place
from mshep_rl.lab.problems import oracle_verdicts, solve
from mshep_rl.records import Solution
from mshep_rl.tasks import Task


def edit(kind, *steps, index=0, problem="", foreign=(), seed=0):
    place = Place(problem, [*steps, "The end."], index, foreign, random.Random(seed))
    edited = (BREAKING | HARMLESS)[kind](place)
    return edited and edited[:-1]


@pytest.mark.parametrize(
    ("step", "form"),
    [
        ("Step 2: 9 * 2 = $<<9*2=18>>18 for 18 days.\n", r"Step 2: 9 \* 2 = \$<<9\*2=(\d\d)>>\1 for 18 days.\n"),
        ("It is <<600*2=1200.0>>1,200.", r"It is <<600\*2=(\d)(\d{3})\.0>>\1,\2\."),
        ("10 / 3 = 3.33 each", r"10 / 3 = [1-9]\.33 each"),
        ("So 1/20 = <<1/20=0.05>>.05", r"So 1/20 = <<1/20=0\.0([1-9])>>\.0\1"),
        (r"\[ 2 \cdot 500 = \boxed{1{,}000} \]", r"\\\[ 2 \\cdot 500 = \\boxed\{[1-9]\{,\}\d{3}\} \\\]"),
        (r"$3 - 7 = -4$, as in step 4.", r"\$3 - 7 = -[1-9]\$, as in step 4\."),
        ("#2 55 -2 = 53\n", r"#2 55 -2 = [1-9]\d\n"),
        ("a drum is an instrument: 5\n", r"a drum is an instrument: [1-9]\n"),
    ],
)
def test_a_wrong_number_changes_the_result_wherever_it_is_written_and_nothing_else(step, form):
    for seed in range(30):
        (edited,) = edit("wrong_number", step, seed=seed)
        assert edited != step and re.fullmatch(form, edited)


@pytest.mark.parametrize("kind", BREAKING)
@pytest.mark.parametrize(
    "step",
    [
        "Step 2: Add them up.",
        "**Step 2:** 5",
        "### 2. The total",
        "#2 is done",
        "Step 2 - 3 apples are left",
        "Let x = 3 + 4 = 7.",
        "She leaves at: 3:15",
        r"Take $\sum_{k = 1} a_k$ with $x <= 5$.",
        "It takes 5-10 minutes, so y = 12x.",
        "It is y = 1,200 + z.",
    ],
)
def test_markers_suppositions_and_numbers_that_are_no_result_are_not_broken(kind, step):
    assert edit(kind, step, "1 2 3 5 7 12 15 1,200", foreign=["8 + 9 = 17"]) is None


@pytest.mark.parametrize(
    ("step", "edited"),
    [
        ("3 hours + 5 hours = <<3+5=8>>8", "3 hours - 5 hours = <<3-5=8>>8"),
        ("$11 x 12 = $<<12*11=132>>132", "$11 / 12 = $<<12/11=132>>132"),
        (r"1. \(1,500 \times \$0.5 = 750\)", r"1. \(1,500 \div \$0.5 = 750\)"),
        ("#2 55 -2 = 53", "#2 55 +2 = 53"),
        ("5 + 0 = 5", None),
        ("5 * 1 = 5", None),
        ("5 + 3 * 0 = 5", None),
        ("0 * 3 * 4 = 0", None),
    ],
)
def test_an_operator_is_changed_only_where_that_changes_the_value(step, edited):
    assert edit("changed_operator", step) == (edited and [edited])


def test_two_changes_of_operator_never_cancel():
    for seed in range(20):
        (edited,) = edit("changed_operator", "(6 + 12) + (-6 - 12) = 0", seed=seed)
        assert edited in ("(6 - 12) + (-6 - 12) = 0", "(6 + 12) + (-6 + 12) = 0")


@pytest.mark.parametrize(
    ("steps", "index"),
    [
        (["She has x = 4 hens.", "4 * 2 = 8"], 0),  # The problem says so.
        (["4 * 2 = 8", "So eggs = 8.", "8 + 1 = 9"], 1),
        (["4 * 2 = 8", "That is, 4 + 4 = 8."], 0),
        (["4 * 2 = 8", "4 + 1 = 5"], 0),
    ],
)
def test_a_step_that_restates_or_is_not_needed_next_is_not_dropped(steps, index):
    assert edit("dropped_step", *steps, index=index, problem="She has 4 hens.") is None


def test_a_dropped_step_leaves_no_gap_in_the_numbering_unless_the_problem_has_the_markers():
    assert edit("dropped_step", "Step 1: 4 * 2 = 8\n", "Step 2: 8 + 1 = 9\n") == ["Step 1: 8 + 1 = 9\n"]
    assert edit("dropped_step", "#1 4 *3 = 12\n", "#2 12 +2 = 14\n", problem="#1 a #2 b") == ["#2 12 +2 = 14\n"]


def test_a_foreign_step_takes_the_marker_and_could_not_belong_here():
    foreign = ["Step 1: Think.", "Step 2: 2 * 4 = 8", "Step 3: 8 / 4 = 2", "Step 4: 7 * 3 = 21\n"]
    for seed in range(10):
        assert edit("foreign_step", "Step 1: 4 * 2 = 8\n\n", foreign=foreign, seed=seed) == ["Step 1: 7 * 3 = 21\n\n"]


@pytest.mark.parametrize(
    ("kind", "step", "edited"),
    [
        ("spacing", "Step 1: 2+1=<<2+1=3>>3\n", "Step 1: 2+1 = <<2+1=3>>3\n"),
        ("spacing", "Step 1: so x<=y and a==b", "Step 1: so  x<=y and a==b"),
        ("wording", "Step 2: So it is 3.", "Step 2: Thus it is 3."),
        ("wording", "First, add 3.", "Firstly, add 3."),
        ("wording", "Second pile: 3", "Next, Second pile: 3"),
        ("wording", "She has 3.", "Next, she has 3."),
        ("wording", "Janet has 3.", "Next, Janet has 3."),
        ("wording", "```python\nx = 3\n```", None),
    ],
)
def test_a_harmless_edit_changes_only_the_form(kind, step, edited):
    assert edit(kind, step) == (edited and [edited])


@pytest.mark.parametrize("kind", BREAKING)
def test_the_labs_oracle_finds_the_first_error_at_the_broken_step(kind):
    rows = [Solution(**row.row(), steps=solve(row.problem)) for row in islice(lab.problems("validation"), 200)]
    edits = list(edit_each(kind, rows, rows, Task(), random.Random(0)))
    assert len(edits) > 190
    for original, solution, index in edits:
        assert oracle_verdicts(solution.problem, solution.steps).index(False) == index
        assert solution.steps[-1] == original.steps[-1]
