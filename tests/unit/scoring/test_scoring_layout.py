"""How a solution's closing lines reach a model that was trained on Math-Shepherd's data."""

import pytest

from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.layout import LayoutEncoder


@pytest.fixture(scope="module")
def encoder(smollm2_tokenizer):
    layout = load_card("math-shepherd-mistral-7b-prm").layout
    return LayoutEncoder(layout.model_copy(update={"ids": {}}), smollm2_tokenizer)


@pytest.mark.parametrize(
    "ending",
    [
        ["So 72.\n", "#### 72\n", "The answer is: 72"],
        ["So 72.\n", "#### 72.0\n\n", "The answer is: 72"],
        ["So 72.\n", "#### 72\nThe answer is: 72"],
        ["So 72.\n", "#### 72 The answer is: 72"],
        ["So 72.\n#### 72\nThe answer is: 72"],
        ["So 72.\n", "The answer is: 72\n", "#### 72"],
        ["So 72.\nThe answer is: 72"],
    ],
)
def test_the_answer_is_stated_once_at_the_end_of_the_last_step(encoder, ending):
    steps = ["Half is 24.\n", *ending]
    assert encoder.render("Q?", steps).endswith("Q? Step 1: Half is 24. ки\nStep 2: So 72. The answer is: 72 ки")
    encoded = encoder("Q?", steps)
    assert encoded.positions[1:] == [len(encoded.ids) - 1] * len(ending) and encoded.positions[0] < encoded.positions[1]


def test_the_model_sees_a_line_that_contradicts_the_answer(encoder):
    text = encoder.render("Q?", ["So 72.\n", "#### 27\n", "The answer is: 72"])
    assert text.endswith("Step 1: So 72. ки\nStep 2: #### 27 The answer is: 72 ки")


@pytest.mark.parametrize("steps", [[], ["#### 72"], ["#### 72\n", "The answer is: 72"], ["", "#### 72"]])
def test_a_solution_with_no_reasoning_has_a_score_for_each_step(encoder, steps):
    assert len(encoder("Q?", steps).positions) == len(steps)
