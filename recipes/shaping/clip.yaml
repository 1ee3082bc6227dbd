# Use: for a reward at each step as it comes. Merging steps or stopping early can game it.
# A step that scores under 0.5 costs, and none earns. The outcome term keeps silence from being the best response.
step:
  weight: 1.0
  transforms: [{type: clip, at: 0.5}]
terminal: {outcome_weight: 1.0}
