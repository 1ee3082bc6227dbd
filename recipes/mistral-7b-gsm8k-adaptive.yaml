# The paper's main experiment, with the labels that were cheapest on the lab. It has not been run at full size: see docs/paper.md.
extends: mistral-7b-gsm8k
label:  # Ours, all of these.
  strategy: adaptive
  share: true
  adaptive: {error_rate: 0.2, keep_rollouts: 4}
