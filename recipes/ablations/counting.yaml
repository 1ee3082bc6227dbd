# Step-PPO on a pretrained model, beside three other ways to spend as many rollouts from the same start.
recipe: smollm2-counting
seeds: [0, 1]
jobs: 2
shared: {threads: 1}  # A core for each seed.
baseline: step_ppo
arms:
  step_ppo: {}
  oracle_ppo: {ppo.oracle: true, evaluate.sft: false}
  outcome_ppo:
    evaluate.sft: false
    ppo.shaping:
      terminal: {outcome_weight: 1.0}
      kl: {placement: none}
      advantage: {estimator: rloo}
  rft: {method: rft, evaluate.sft: false}
