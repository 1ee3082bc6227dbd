# After PPO, is a PRM better for being trained again on the policy? Both arms judge the same candidates. See docs/results.md.
recipe: lab
jobs: 2
shared: {verify_policy: true, orm: null, evaluate.sft: false}
arms:
  first_prm: {}
  retrained_prm: {retrain: true}
