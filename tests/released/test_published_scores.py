"""Opt-in: `pytest tests/released` downloads a 7B model, and holds our scores to those printed on its card.

The problem is GSM8K's, and the solution is the card's example, which those scores need verbatim.
"""

import pytest

from mshep_rl.scoring.model import RewardModel

DUCKS = (
    "Janet’s ducks lay 16 eggs per day. She eats three for breakfast every morning and bakes muffins for her friends "
    "every day with four. She sells the remainder at the farmers' market daily for $2 per fresh duck egg. How much in "
    "dollars does she make every day at the farmers' market?"
)


def ducks(answer):
    return DUCKS, [
        "Janet's ducks lay 16 eggs per day.",
        "She eats three for breakfast every morning, so she has 16 - 3 = 13 eggs left.",
        "She bakes muffins for her friends every day with four eggs, so she has 13 - 4 = 9 eggs left.",
        "She sells the remainder at the farmers' market daily for $2 per fresh duck egg, so she makes 9 * $2 = "
        f"${answer} every day at the farmers' market. The answer is: {answer}",
    ]


def test_math_shepherds_scores_are_those_on_its_card():
    right, wrong = RewardModel("math-shepherd-mistral-7b-prm").score([ducks(18), ducks(17)])
    assert right == pytest.approx([0.9955, 0.9958, 0.9983, 0.9957], abs=0.005)
    assert wrong == pytest.approx([0.9955, 0.9958, 0.9983, 0.0240], abs=0.005)
