# Step-PPO on a pretrained model, beside other ways to spend as many rollouts from the same start.
recipe: smollm2-counting
seeds: [0]
baseline: step_ppo
arms:
  step_ppo: {}
  step_rewards_alone:  # Each step earns its own score, and a right answer nothing. Only giving no answer costs.
    evaluate.sft: false
    ppo.shaping:
      step: {weight: 1.0, transforms: []}
      terminal: {outcome_weight: 0, no_answer: -1.0}
      kl: {placement: none}
      advantage: {estimator: reinforce, gamma: 0.0, clock: step}  # At gamma 0, extra steps earn nothing.
  oracle_ppo: {ppo.oracle: true, evaluate.sft: false}
  outcome_rloo:
    evaluate.sft: false
    ppo.flags.actor.adam.lr: 2e-5  # Better than 1e-5 on the validation problems.
    ppo.shaping:
      terminal: {outcome_weight: 1.0}
      kl: {placement: none}
      advantage: {estimator: rloo}
  rft: {method: rft, evaluate.sft: false}
