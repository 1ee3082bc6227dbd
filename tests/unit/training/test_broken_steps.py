"""`prm.broken_steps` adds right solutions that end in a broken step."""

from itertools import islice

import pytest

from mshep_rl import lab
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.lab.problems import oracle_labels, solve
from mshep_rl.records import Solution
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.tasks import Task
from mshep_rl.training import PrmTraining
from mshep_rl.training.broken_steps import broken_copies
from mshep_rl.training.preparation import Preparation, step_targets
from mshep_rl.training.settings import reward_training
from tests.unit.scoring.fakes import LAB


@pytest.fixture(scope="module")
def rows():
    found = []
    for problem in islice(lab.problems("validation"), 20):
        steps = solve(problem.problem)
        good = {"labels": True, "soft_labels": 1.0, "hits": 8, "rollouts": 8, "sources": "full", "ratings": 1}
        found.append(Solution(**problem.row(), steps=steps, **{key: [own] * len(steps) for key, own in good.items()}))
    return found


def test_the_copies_are_of_right_solutions_and_the_oracle_agrees_with_their_labels(rows):
    lucky = rows[0].model_copy(update={"correct": True, "labels": [False, *rows[0].labels[1:]]})
    copies = broken_copies([lucky, *rows[1:11]], {"wrong_number": 2.5, "dropped_step": 0.5}, Task())
    assert len(copies) == 30 and lucky.id not in {copy.id for copy in copies}
    assert all(copy.labels == oracle_labels(copy.problem, copy.steps) and not copy.labels[-1] for copy in copies)


def test_the_copies_repeat_so_that_a_checkpoint_knows_its_examples(rows):
    assert broken_copies(rows, {"foreign_step": 1}, Task()) == broken_copies(rows, {"foreign_step": 1}, Task())


@pytest.mark.parametrize("labels", ["hard", "soft", "three", "beta"])
def test_the_broken_step_is_bad_under_every_kind_of_label(labels, rows):
    for copy in broken_copies(rows, {"wrong_number": 1}, Task()):
        *earlier, broken = step_targets(copy, PrmTraining(labels=labels, inferred=False)).values()
        assert broken[:2] == (0, 1) and all(target[0] and not target[1] for target in earlier)


def test_held_out_problems_get_no_copies(rows):
    settings = PrmTraining(broken_steps={"wrong_number": 1}, validation_share=0.25, encoding=LAB)
    preparation = Preparation(rows, Task(), settings)
    examples = list(preparation.examples(Encoder(settings.encoding, new_tokenizer()), 256))
    assert len(examples) == 30 and len(preparation.held_out) == 5
    assert not {example.problem for example in examples} & {row.problem for row in preparation.held_out}


def test_an_edit_that_suits_no_step_is_an_error():
    row = Solution(id="a", problem="p", answer=None, steps=["Think.", "Yes."], labels=[True, True])
    with pytest.raises(DataError, match=r"broken_steps\.wrong_number adds nothing"):
        broken_copies([row], {"wrong_number": 1}, Task())


@pytest.mark.parametrize(
    ("kind", "amounts", "message"),
    [("implicit", {"wrong_number": 1}, "adds step labels"), ("prm", {"spacing": 1}, "wrong_number")],
)
def test_settings_that_could_not_work_are_refused(kind, amounts, message):
    with pytest.raises(ConfigError, match=message):
        reward_training(kind, {"broken_steps": amounts})
