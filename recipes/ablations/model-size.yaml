# Can a small PRM judge a large generator? The large model is the recipe's. See docs/results.md.
recipe: lab
jobs: 2
shared:
  method: sft
  rounds: 1
  orm: null
  reward_base: null
  models.small.model: lab:small  # With another recipe, name a smaller model than its own.
arms:
  large_judges_large: {}
  small_judges_large: {reward_base: small}
  large_judges_small: {verify_model: small}
  small_judges_small: {reward_base: small, verify_model: small}
