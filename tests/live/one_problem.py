"""A problem of the lab, and a right response to it."""

PROBLEM = "Start 1 #1 wins 2 ?"
PROMPT = PROBLEM + "\n"
STEPS = ["#1 1 +2 = 3\n", "#2 3 *3 = 9\n", "The answer is: 3"]
RESPONSE = "".join(STEPS)
