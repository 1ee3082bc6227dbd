# Use: as the baseline, with no reward model. With no critic, it won at equal tokens on the lab.
# No reward model: 1 at the end if the answer is right.
terminal: {outcome_weight: 1.0}
