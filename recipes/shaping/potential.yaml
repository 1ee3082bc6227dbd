# A response's step rewards add up to 0, so no way of fooling the PRM can raise its total.
# They act only through lambda: below 1, each step is credited with the change that it makes to the PRM's score.
step:
  weight: 1.0
  transforms: [{type: potential}]
terminal: {outcome_weight: 1.0}
advantage: {estimator: gae, lambda: 0.5, clock: step}
