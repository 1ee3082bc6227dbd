# Use: for the rewards of `clip` with no critic, if you sample two or more responses to a prompt.
# Step rewards with no critic: `clip`, with the mean total of the other responses as the baseline.
# It needs --rollout.n_samples_per_prompt of 2 or more.
step:
  weight: 1.0
  transforms: [{type: clip, at: 0.5}]
terminal: {outcome_weight: 1.0}
advantage: {estimator: rloo, baseline: total}
