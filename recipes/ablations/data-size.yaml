# Which needs less data, the PRM or the ORM? Both learn from the same solutions. See docs/results.md.
recipe: lab
jobs: 2
baseline: all
shared:
  method: sft
  rounds: 1
  label: {problems: null, strategy: adaptive, drop_unsolved: false, adaptive: {error_rate: 0.2, skip_unsolved: false, keep_rollouts: 0}}
arms:
  problems_700: {sample.problems: 700}    # About 10,000 solutions in the full-size recipes.
  problems_4500: {sample.problems: 4500}  # About 10,000 solutions in the lab.
  all: {}
