# Does the default shaping learn as well as `clip`, which can be gamed? 6 paired PPO seeds on the lab's longer chains.
# Every arm has the same start, the same 1,280 rollouts and the same rate. The seeds share one PRM.
recipe: lab-long
seeds: [10, 11, 12, 13, 14, 15]
draws: 1
target: 0.5
baseline: clip
shared: {orm: null, ppo.iterations: 20, ppo.flags.actor.adam.lr: 1e-3, ppo.validation_problems: 0, evaluate.sft: false}
arms:
  blame: {ppo.shaping: blame}
  clip: {ppo.shaping: clip}
  outcome: {ppo.shaping: outcome}
