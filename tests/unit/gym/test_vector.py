import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from mshep_rl import gym
from mshep_rl.errors import ConfigError
from mshep_rl.gym import vector
from tests.unit.gym.playing import ID, STEPS, SUM, WRONG, adder

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error:::gymnasium")

ACTIONS = [*STEPS, WRONG[-1], "", "add 1 2", "a\nb"]
AT_ONCE = {"step": {"weight": 1}, "terminal": {"outcome_weight": 1, "orm_weight": 2, "no_answer": -1}}


class Scorer:
    def __init__(self):
        self.batches = []

    def score(self, items):
        self.batches.append(len(items))
        return [[len(problem + step) % 7 / 7 for step in steps] or [0.0] for problem, steps in items]


def wrapped(env, wrappers, shaping, prm, orm):
    env = wrappers.OrmReward(wrappers.PrmReward(env, prm), orm)
    return wrappers.ShapedReward(env, shaping) if shaping else env


def plain(infos):
    return {key: plain(value) if isinstance(value, dict) else value.tolist() for key, value in infos.items()}


@pytest.mark.parametrize("autoreset", list(AutoresetMode))
@pytest.mark.parametrize(("mode", "shaping"), [("sync", None), ("sync", "default"), ("async", AT_ONCE)])
def test_a_vector_gives_what_single_environments_do_with_one_call_a_step(mode, shaping, autoreset):
    keys = {"split": "test", "max_steps": 4, "tool": adder, "vector_kwargs": {"autoreset_mode": autoreset}}
    prm, orm = Scorer(), Scorer()
    together = wrapped(gymnasium.make_vec(ID, 4, mode, **keys), vector, shaping, prm, orm)
    apart = gymnasium.make_vec(ID, 4, wrappers=[lambda env: wrapped(env, gym, shaping, Scorer(), Scorer())], **keys)
    for envs in (together, apart):
        envs.unwrapped.set_attr("own_problem", [SUM, SUM, None, None])
        envs.reset(seed=0)
    rng, paid = np.random.default_rng(0), set()
    for _ in range(20):
        actions = tuple(ACTIONS[choice] for choice in rng.integers(len(ACTIONS), size=4))
        prm.batches, orm.batches = [], []
        _, rewards, terminated, truncated, infos = together.step(actions)
        _, due, _, _, due_infos = apart.step(actions)
        assert (rewards.tolist(), plain(infos)) == (due.tolist(), plain(due_infos))
        over = terminated | truncated
        assert len(prm.batches) <= 1 and orm.batches == ([over.sum()] if over.any() else [])
        paid.update(rewards)
        if autoreset == AutoresetMode.DISABLED and over.any():
            for envs in (together, apart):
                envs.reset(options={"reset_mask": over})
    together.close()
    assert max(paid) >= 1 and min(paid) <= 0


def test_a_reward_model_scores_a_vector_in_one_forward_pass(untrained_reward_models):
    envs = vector.PrmReward(gymnasium.make_vec(ID, 3, split="test"), untrained_reward_models["prm"])
    problems = envs.reset(seed=0)[1]["problem"]
    rewards = envs.step((STEPS[0],) * 3)[1]
    model = envs.rewarder.model
    assert model.batches == 1
    assert rewards == pytest.approx([model.score([(problem, [STEPS[0]])])[0][0] for problem in problems], abs=1e-5)


def test_a_shaping_needs_its_reward_model_around_the_vector():
    with pytest.raises(ConfigError, match="needs the wrapper PrmReward"):
        vector.ShapedReward(gymnasium.make_vec(ID, 2))
