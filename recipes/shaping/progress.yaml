# Use: to pay each step the change that it makes to the score. Try it with lambda below 1.
# After Setlur et al. (arXiv 2410.08146): a step earns the change that it makes to the score.
# The rewards add up to the last score, so at lambda 1 this is `pool: last` less a baseline. Compare them below 1.
step:
  weight: 1.0
  transforms: [{type: progress, start: 0.0}]
terminal: {outcome_weight: 1.0}
