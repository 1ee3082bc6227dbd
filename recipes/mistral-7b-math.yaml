# For 8 × 80 GB. It has not been run at full size: see docs/recipes.md.
extends: mistral-7b-gsm8k
note: "The paper's greedy accuracy: SFT 28.6, RFT 29.9, ORM-PPO 31.3, step-PPO 33.0."
task: math-metamath                                      # The paper's data; our prompt and step rule.
data: {verify_source: "hub:HuggingFaceH4/MATH-500:test"}  # The paper's.
