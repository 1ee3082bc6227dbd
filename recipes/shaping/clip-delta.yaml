# Use: to compare with Gao et al.'s Clip and Delta.
# Gao et al.'s Clip, then Delta (arXiv 2410.15115). Delta gives 0 for a one-step answer, hence the outcome term.
# The threshold is ours, and needs no group. With several samples a prompt, try `at: group_mean`.
step:
  weight: 1.0
  transforms: [{type: clip, at: 0.5}, {type: delta}]
terminal: {outcome_weight: 1.0}
