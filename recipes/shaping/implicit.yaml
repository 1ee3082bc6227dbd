# Use: with an implicit PRM, which is trained on outcomes and needs no step labels.
# For an implicit PRM, whose scores add up to the log-odds that the answer is right. The weight is ours.
step: {weight: 0.25, scores: log_ratios}
terminal: {outcome_weight: 1.0}
