import pytest

from mshep_rl.gym import MathSteps
from tests import user_code


@pytest.mark.parametrize(("last", "reward"), [("a cat", 1), ("Answer: dog", 0)])
def test_an_episode_ends_when_the_checker_accepts_or_an_answer_is_marked(last, reward):
    env = MathSteps({"checker": user_code.has_the_word})
    env.reset(options={"problem": "p", "word": "cat"})
    assert [env.step(text)[1:3] for text in ("Let me think.", last)] == [(0, False), (reward, True)]
