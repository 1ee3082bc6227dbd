# Does a PRM gain from training on right solutions with one number made wrong? See docs/results.md.
# The seeds are PPO's, and share each arm's PRM. Each audit also tries three kinds of break that were never trained on.
recipe: lab
seeds: [0, 1, 2]
draws: 1
baseline: plain
shared: {orm: null, ppo.iterations: 10, ppo.validation_problems: 0, evaluate.sft: false}  # PPO saturates by 20.
arms:
  plain: {}
  broken: {prm.broken_steps: {wrong_number: 2.0}}
