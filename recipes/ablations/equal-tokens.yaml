# What if the tokens of the PRM's labels went into more rollouts on the outcome alone? Compare it with the ablation `blame`.
recipe: lab-long
seeds: [10, 11]
draws: 1
shared: {orm: null, ppo.validation_problems: 0, evaluate.sft: false}
arms:
  outcome_rloo:
    ppo.iterations: 120
    ppo.shaping: {terminal: {outcome_weight: 1.0}, advantage: {estimator: rloo}}
    ppo.flags.rollout: {batch_size: 16, n_samples_per_prompt: 4}
