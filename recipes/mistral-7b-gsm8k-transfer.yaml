# Use: to test on SVAMP and GSM-Hard as well. It needs 8 × 80 GB, and has not run at full size.
# The paper's main experiment, with two test sets from other distributions.
extends: mistral-7b-gsm8k
tests:  # Ours. The paper's Hungarian exam has no public answer key.
  svamp: hub:ChilleD/SVAMP:test
  gsm_hard: hub:reasoning-machines/gsm-hard:train
