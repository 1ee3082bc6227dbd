"""Opt-in: downloads the default NLI model, which has 1.6 GB."""

import mshep_rl

WORKED = "Ann has 16 - 3 = 13 eggs left.\nShe sells them for 13 * 2 = 26 dollars.\n#### 26"


def test_a_reworded_step_is_good_and_a_wrong_one_is_not():
    steps = ["There are 16 - 3 = 13 eggs left for Ann.", "She sells them for 13 * 3 = 39 dollars.", "#### 39"]
    row = mshep_rl.Solution(id="1", problem="How much?", answer="26", solution=WORKED, steps=steps)
    assert mshep_rl.label(None, [row], "gsm8k", method="nli")[0].labels == [True, False, False]
