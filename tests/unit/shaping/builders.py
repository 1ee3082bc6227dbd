"""Short ways to make a shaping config, and to get the rewards of bare scores."""

from mshep_rl.shaping import Facts, load_shaping, pay

SCORES = [0.9, 0.8, 0.2, 0.1]


def shaping(**values):
    return load_shaping(values)


def with_transforms(*transforms):
    return shaping(step={"transforms": [{"type": t} if isinstance(t, str) else t for t in transforms]})


def group_rewards(config, *group):
    """Returns the step rewards of wrong responses with these scores."""
    facts = [Facts(["s"] * len(scores), False, True, scores) for scores in group]
    return [rewards.steps for rewards in pay(load_shaping(config), facts)]


def step_rewards(config, scores):
    return group_rewards(config, scores)[0]
