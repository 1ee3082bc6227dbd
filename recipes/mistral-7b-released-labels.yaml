# A short cut: both reward models learn from the paper's released labels, so nothing is sampled or labelled.
# For 8 × 80 GB. It has not been run at full size: see docs/recipes.md.
extends: mistral-7b-gsm8k
given: {labels: "hub:peiyi9979/Math-Shepherd:train"}  # The paper's.
