# Where should a step's credit come from? 8 paired PPO seeds on 2 draws of the reward models, on the lab's longer chains.
# Every arm has 2,560 rollouts. Choose each arm's rate on validation first, as docs/ablations.md shows.
recipe: lab-long
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
draws: 2
jobs: 2
target: 0.5
baseline: orm_ppo
shared: {evaluate.sft: false}
arms:
  step_ppo: {ppo.shaping: clip}
  orm_ppo: {ppo.shaping: orm}
  outcome_ppo: {ppo.shaping: outcome}
  step_rloo:
    ppo.shaping: rloo
    <<: &groups_of_4 {ppo.flags.rollout.batch_size: 16, ppo.flags.rollout.n_samples_per_prompt: 4}
  outcome_rloo:
    ppo.shaping: {terminal: {outcome_weight: 1.0}, advantage: {estimator: rloo}}
    <<: *groups_of_4
  implicit_ppo: {ppo.shaping: implicit, prm.encoding.readout: implicit}
  monte_carlo_ppo: {ppo.shaping: monte-carlo, ppo.completions: 4}
