# Use: to skip labelling, with the paper's labels. It needs 8 × 80 GB, and has not run at full size.
# A short cut: both reward models learn from the paper's released labels, so nothing is sampled or labelled.
extends: mistral-7b-gsm8k
given: {labels: "hub:peiyi9979/Math-Shepherd:train"}  # The paper's.
