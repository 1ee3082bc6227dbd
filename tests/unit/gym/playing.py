"""A problem, its steps, and a way to play them."""

ID = "mshep_rl:MathSteps-v0"
SUM = {"problem": "Start 1 #1 wins 2 ?", "answer": 3}
STEPS = ["#1 1 +2 = 3", "#2 3 +2 = 5", "The answer is: 3"]
WRONG = [*STEPS[:2], "The answer is: 4"]


def adder(action):
    """A tool that answers an action such as `add 1 2`, in the lab's form of a final answer."""
    verb, *numbers = action.split("\n")[-1].split()
    return f"The answer is: {sum(map(int, numbers))}" if verb == "add" else None


def play(env, actions, options=SUM):
    env.reset(options=options)
    return [env.step(action) for action in actions]


def rewards(env, actions):
    return [transition[1] for transition in play(env, actions)]
