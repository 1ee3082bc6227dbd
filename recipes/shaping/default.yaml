# Use: when you have no reason to choose. It equals `blame`.
# The rewards if no config is named. The answer decides a response's total, and the PRM which steps are blamed.
step:
  weight: 2.0
  transforms: [{type: blame, at: 0.5}]
terminal: {outcome_weight: 1.0}
