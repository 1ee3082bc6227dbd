"""A problem, its steps, and a way to play them."""

ID = "mshep_rl:MathSteps-v0"
SUM = {"problem": "Start 1 #1 wins 2 ?", "answer": 3}
STEPS = ["#1 1 +2 = 3", "#2 3 +2 = 5", "The answer is: 3"]


def play(env, actions, options=SUM):
    env.reset(options=options)
    return [env.step(action) for action in actions]


def rewards(env, actions):
    return [transition[1] for transition in play(env, actions)]
