# The paper's main experiment, with two test sets from other distributions. It has not been run at full size: see docs/recipes.md.
extends: mistral-7b-gsm8k
tests:  # Ours. The paper's Hungarian exam has no public answer key.
  svamp: hub:ChilleD/SVAMP:test
  gsm_hard: hub:reasoning-machines/gsm-hard:train
