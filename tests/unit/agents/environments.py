"""Small Gymnasium environments with known answers, and with the faults that a user's may have."""

import random
import time

import gymnasium
from gymnasium.spaces import Text

from mshep_rl.tasks import Task


class Scripted(gymnasium.Env):
    """Shows a number that its seed draws, answers turn k with `= k`, and pays `rewards` in order."""

    observation_space = action_space = Text(99)
    open_count = 0

    def __init__(self, rewards=(1, 0, 4), fault=None, feedback="= {}\n"):
        self.rewards, self.fault, self.feedback = rewards, fault, feedback
        Scripted.open_count += 1

    def close(self):
        Scripted.open_count -= 1
        if self.fault == "raises":
            raise OSError("it cannot be closed either")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 0
        number = random.randrange(10**9) if self.fault == "random start" else self.np_random.integers(100)
        return f"Start {number} ?\n", {}

    def step(self, action):
        self.turn += 1
        observation, reward = self.feedback.format(self.turn), self.rewards[self.turn - 1]
        done = self.turn == len(self.rewards)
        if self.turn == 2:
            if self.fault == "raises":
                raise KeyError("no such tool")
            if self.fault == "hangs":
                time.sleep(3)
            observation = {"random answer": str(random.random()), "no text": 7}.get(self.fault, observation)
        if done and self.fault == "random outcome":
            reward = random.random()
        return observation, reward, done, False, {}


gymnasium.register("Scripted-v0", Scripted)


def scripted(**arguments):
    return Task(gym=f"{__name__}:Scripted-v0", gym_arguments=arguments or None)
