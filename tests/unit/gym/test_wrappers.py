import gymnasium
import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.gym import MathSteps, OrmReward, PrmReward, ShapedReward
from mshep_rl.scoring.model import RewardModel
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task
from tests.unit.gym.playing import ID, STEPS, SUM, adder, play, rewards

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error:::gymnasium")


@pytest.fixture(scope="module")
def judged(untrained_reward_models):
    return PrmReward(gymnasium.make(ID, split="test"), untrained_reward_models["prm"])


@pytest.fixture(scope="module")
def p(untrained_reward_models):
    return RewardModel(untrained_reward_models["prm"]).score([(SUM["problem"], STEPS)])[0]


def test_the_reward_models_wrappers_add_raw_scores(judged, p, untrained_reward_models):
    assert rewards(judged, STEPS) == pytest.approx([p[0], p[1], p[2] + 1], abs=1e-5)
    assert rewards(OrmReward(MathSteps(), untrained_reward_models["orm"]), STEPS) == pytest.approx(
        [0, 0, p[2] + 1], abs=1e-5
    )
    with pytest.raises(ConfigError, match="kind orm, where prm is needed"):
        PrmReward(MathSteps(), untrained_reward_models["orm"])
    with pytest.raises(ConfigError, match="step rule line, but the task's is paragraph"):
        PrmReward(MathSteps(Task(step_rule="paragraph")), untrained_reward_models["prm"])


def test_gymnasiums_own_time_limit_ends_an_episode_with_no_answer():
    env = ShapedReward(gymnasium.make(ID, max_episode_steps=1), Shaping(terminal={"no_answer": -1}))
    assert play(env, ["a"])[0][1:4] == (-1, False, True)


def test_shaping_rewards_each_step_as_it_comes(judged, p):
    env = ShapedReward(judged, "progress")
    assert rewards(env, STEPS) == pytest.approx([p[0], p[1] - p[0], p[2] - p[1] + 1], abs=1e-5)
    assert rewards(env, ["\n".join(STEPS[:2]), "\n", STEPS[2]]) == pytest.approx([p[1], 0, p[2] - p[1] + 1], abs=1e-5)
    assert rewards(gymnasium.make(env.spec), STEPS) == rewards(env, STEPS)  # As a vector rebuilds it.
    causal = Shaping(step={"transforms": [{"type": "tests.user_transforms:halve"}]})
    assert rewards(ShapedReward(judged, causal), STEPS) == pytest.approx([score / 2 for score in p], abs=1e-5)


@pytest.mark.parametrize(("name", "due"), [("mean", lambda x: x / 3), ("tests.user_transforms:power", lambda x: x * x)])
def test_a_transform_that_needs_later_steps_says_so_and_rewards_at_the_end(judged, p, name, due):
    with pytest.warns(UserWarning, match=f"{name} needs later steps"):
        env = ShapedReward(judged, Shaping(step={"transforms": [{"type": name}]}))
    transitions = play(env, STEPS)
    assert [transition[1] for transition in transitions] == pytest.approx([0, 0, sum(map(due, p))], abs=1e-5)
    assert transitions[-1][4]["step_rewards"] == pytest.approx([due(score) for score in p], abs=1e-5)


def test_the_default_shaping_returns_the_outcome_and_gives_each_action_its_blame_at_the_end():
    env = ShapedReward(PrmReward(MathSteps(), lambda problem, steps: [0.1 if "5" in step else 0.9 for step in steps]))
    assert rewards(env, STEPS) == [0, 0, 1]
    wrong = ["#1 1 +2 = 3", "#2 3 +2 = 5", "The answer is: 4"]
    *_, (_, reward, _, _, info) = play(env, wrong)
    mean = -0.8 * 12 / (12 + 16)  # Of the charges after the first step, by their characters.
    assert reward == pytest.approx(0)
    assert info["action_rewards"] == info["step_rewards"] == pytest.approx([0.8 + mean, -0.8, -mean])
    assert info["step_credit"] == pytest.approx([0.24, -0.56, 0.24])
    in_two = play(env, ["\n".join(wrong[:2]), wrong[2]])[-1][4]["action_rewards"]
    assert in_two == pytest.approx([mean, -mean])


def test_a_scorer_reads_a_tools_output_but_the_policy_is_not_charged_for_it():
    read = []

    def score(problem, steps):
        read.append(steps)
        return [0.1 if "bad" in step else 0.9 for step in steps]

    env = ShapedReward(OrmReward(PrmReward(MathSteps(tool=adder), score), score))
    info = play(env, ["add 1 2", "bad one", ""])[-1][4]
    assert read[0] == ["add 1 2\n"]
    assert read[-2:] == [["add 1 2\n", "The answer is: 3\nbad one\n"]] * 2
    assert info["step_credit"] == pytest.approx([0.4, -0.4])  # The policy's two steps are equally long.


@pytest.mark.parametrize("actions", [[""], [STEPS[0], ""]])
def test_a_response_that_is_ended_without_an_answer_is_charged_for_that(judged, untrained_reward_models, actions):
    env = ShapedReward(OrmReward(judged, untrained_reward_models["orm"]), {"terminal": {"no_answer": -1}})
    assert rewards(env, actions)[-1] == -1


def test_a_shaping_for_another_kind_of_score_is_refused(judged):
    with pytest.raises(ConfigError, match="gives probabilities, not log-ratios"):
        ShapedReward(judged, "implicit")
