# Which shaping? The budget is cut to 12 iterations, since arms that reach the lab's ceiling cannot be ranked.
recipe: lab
seeds: [0, 1, 2]
jobs: 3
target: 0.6
baseline: clip
shared: {ppo.iterations: 12}
arms:
  # The shipped configs.
  blame: {ppo.shaping: blame}
  clip: {ppo.shaping: clip}
  clip-delta: {ppo.shaping: clip-delta}
  min-form: {ppo.shaping: min-form}
  progress: {ppo.shaping: progress}
  paper: {ppo.shaping: paper}
  outcome: {ppo.shaping: outcome}
  orm: {ppo.shaping: orm}
  # The outcome term, off where it is on and on where it is off.
  clip-no-outcome: {ppo.shaping: clip, ppo.shaping.terminal.outcome_weight: 0}
  paper+outcome: {ppo.shaping: paper, ppo.shaping.terminal.outcome_weight: 1}
  # KL in the loss, not in the reward.
  clip-kl-loss: {ppo.shaping: clip, ppo.shaping.kl.placement: loss}
  # The clocks, which differ only below lambda 1.
  progress-token-clock: {ppo.shaping: progress, ppo.shaping.advantage: {lambda: 0.8, clock: token}}
  progress-step-clock: {ppo.shaping: progress, ppo.shaping.advantage: {lambda: 0.8, clock: step}}
