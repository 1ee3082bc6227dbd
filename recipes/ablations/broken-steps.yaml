# Does a PRM gain from training on right solutions with one number made wrong? See docs/results.md.
# Each seed trains its own two PRMs. Each run's audit tries all the edits, of which three kinds were never trained on.
recipe: lab
seeds: [0, 1, 2]
baseline: plain
shared: {orm: null, ppo.iterations: 10, ppo.validation_problems: 0, evaluate.sft: false}  # PPO saturates by 20.
arms:
  plain: {}
  broken: {prm.broken_steps: {wrong_number: 1.0}}
