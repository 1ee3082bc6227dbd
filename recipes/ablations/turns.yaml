# Does credit for each turn help an agent? Every arm has the same start, prompts, number of episodes and learning rates.
recipe: calculator
seeds: [1, 2, 3, 4, 5]
jobs: 2
baseline: summed
arms:
  summed: {ppo.shaping: turns-summed}
  turns: {ppo.shaping: turns}
  prm_and_outcome: {ppo.shaping: blame}
