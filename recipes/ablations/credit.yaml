# Where should a step's credit come from? 8 paired PPO seeds on 2 draws of the reward models, on the lab's longer chains.
# Every arm has 1,280 rollouts. docs/recipes.md shows how to search for each one's rate.
recipe: lab-long
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
draws: 2
jobs: 2
target: 0.25
baseline: orm_ppo
shared: {ppo.iterations: 20, ppo.flags.actor.adam.lr: 1e-3, ppo.validation_problems: 0, evaluate.sft: false}
arms:
  step_ppo: {ppo.shaping: default}
  orm_ppo: {ppo.shaping: orm}
  outcome_ppo: {ppo.shaping: outcome}
  step_rloo:
    ppo.shaping: rloo
    ppo.flags.actor.adam.lr: 2e-3
    <<: &groups_of_4 {ppo.flags.rollout.batch_size: 16, ppo.flags.rollout.n_samples_per_prompt: 4}
  step_rloo_slower:  # step_rloo can be unstable at its rate.
    ppo.shaping: rloo
    <<: *groups_of_4
  outcome_rloo:
    ppo.shaping: {terminal: {outcome_weight: 1.0}, advantage: {estimator: rloo}}
    <<: *groups_of_4
  implicit_ppo: {ppo.shaping: implicit, prm.encoding.readout: implicit}
  monte_carlo_ppo: {ppo.shaping: monte-carlo, ppo.completions: 4, ppo.flags.actor.adam.lr: 2e-3}
