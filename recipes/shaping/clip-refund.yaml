# Use: to let a critic spread the blame. It cannot be gamed, but learns less reliably than `clip`.
# `clip`, with its charges given back at the last step. So no way of fooling the PRM can raise a response's total.
# The charges act only through lambda: below 1, a bad step is blamed at once, and the refund is too far off to undo that.
step:
  weight: 2.0  # A step that is surely bad then costs what a wrong answer does.
  transforms: [{type: clip, at: 0.5}, {type: refund}]
terminal: {outcome_weight: 1.0}
advantage: {estimator: gae, lambda: 0.85, clock: step}
