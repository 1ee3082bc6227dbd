# The rewards if no config is named. It equals `blame`: the answer decides a response's total, and the PRM which steps are blamed.
step:
  weight: 2.0
  transforms: [{type: blame, at: 0.5}]
terminal: {outcome_weight: 1.0}
