# Use: first, if answers can be checked. Fooling the PRM cannot raise a response's total.
# The answer decides a response's total, and the PRM only which steps of a wrong one are blamed.
step:
  weight: 2.0  # A step that is surely bad is then charged what a right answer earns.
  transforms: [{type: blame, at: 0.5}]
terminal: {outcome_weight: 1.0}
