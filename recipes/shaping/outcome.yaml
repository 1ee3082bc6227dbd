# No reward model: 1 at the end if the answer is right.
terminal: {outcome_weight: 1.0}
