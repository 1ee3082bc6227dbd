"""Times shaping and advantages for 1,024 responses of 4,096 tokens and 64 steps, beside OpenRLHF's GAE alone.

Example: python -m benchmarks.advantages
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import torch

from mshep_rl.cli.console import print_table
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import CPU
from mshep_rl.shaping import Facts, advantages, load_shaping, pay
from mshep_rl.shaping.settings import Clock

RESPONSES, TOKENS, STEPS, GROUP = 1024, 4096, 64, 8
GAMMA, LAMBDA, ROUNDS = 0.99, 0.95, 9


def main() -> None:
    modules.install(CPU)  # OpenRLHF's module imports vLLM.
    from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker

    rng, shaping = np.random.default_rng(0), load_shaping("clip-delta")
    mask, values = np.ones((RESPONSES, TOKENS), bool), rng.standard_normal((RESPONSES, TOKENS), np.float32)
    ends = [[*sorted(rng.choice(TOKENS - 1, STEPS - 1, replace=False).tolist()), TOKENS - 1] for _ in range(RESPONSES)]
    facts = [
        Facts(steps=[""] * STEPS, correct=rng.random() < 0.5, answered=True, step_scores=rng.random(STEPS).tolist())
        for _ in range(RESPONSES)
    ]

    def rewards() -> advantages.Array:
        shaped = [
            reward for start in range(0, RESPONSES, GROUP) for reward in pay(shaping, facts[start : start + GROUP])
        ]
        array = advantages.on_tokens([reward.steps for reward in shaped], ends, mask)
        array[:, -1] += [reward.terminal for reward in shaped]
        return array

    def ours(clock: Clock) -> advantages.Array:
        gamma, lambda_ = (advantages.rate(value, clock, ends, mask) for value in (GAMMA, LAMBDA))
        return advantages.whiten(advantages.gae(rewards(), values, gamma, lambda_), mask, "full")

    tensors = [torch.from_numpy(array) for array in (values, rewards(), mask)]

    def openrlhf(size: int) -> advantages.Array:
        estimate = partial(RemoteExperienceMaker.get_advantages_and_returns, None, gamma=GAMMA, lambd=LAMBDA)
        return torch.cat([estimate(*batch)[0] for batch in zip(*(t.split(size) for t in tensors), strict=True)]).numpy()

    np.testing.assert_allclose(ours("token"), advantages.whiten(openrlhf(RESPONSES), mask, "full"), atol=1e-4)
    arms: dict[str, Callable[[], object]] = {
        "OpenRLHF's GAE, as one micro-batch": partial(openrlhf, RESPONSES),
        "OpenRLHF's GAE, in micro-batches of 32": partial(openrlhf, 32),
        "ours, token clock": partial(ours, "token"),
        "ours, step clock": partial(ours, "step"),
    }
    seconds = {name: list[float]() for name in arms}
    for _ in range(ROUNDS):
        for name, arm in arms.items():
            started = time.perf_counter()
            arm()
            seconds[name].append(time.perf_counter() - started)
    medians = {name: median(times) for name, times in seconds.items()}
    baseline = next(iter(medians.values()))
    rows = [(name, f"{value:.3f}", f"{value / baseline:.2f}") for name, value in medians.items()]
    print_table((f"{ROUNDS} rounds", "median seconds", "ratio"), rows)


if __name__ == "__main__":
    main()
