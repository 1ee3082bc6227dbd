# Use: to pay about the worst step's score, as PURE does, so that extra steps add nothing.
# After PURE: a response earns about its lowest centred score, on that step, so extra steps add nothing.
# The outcome term is ours: without it, one safe step and no answer would earn the most.
step:
  weight: 1.0
  transforms: [{type: center}, {type: min_form, temperature: 0.1}]
terminal: {outcome_weight: 1.0}
