# Use: to learn whether step credit helps at all, with no PRM. It takes many more rollouts.
# For --mshep.prm monte_carlo, whose scores are advantages already, as in VinePPO. They include the outcome.
# With gamma 0 on the step clock, every token of a step gets that step's score alone. There is no critic.
step: {weight: 1.0, scores: advantages}
advantage: {estimator: reinforce, gamma: 0.0, clock: step}
