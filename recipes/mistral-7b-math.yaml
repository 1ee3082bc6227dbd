# Use: to repeat the paper's Mistral-7B on MATH. It needs 8 × 80 GB, and has not run at full size.
extends: mistral-7b-gsm8k
note: "The paper's greedy accuracy: SFT 28.6, RFT 29.9, ORM-PPO 31.3, step-PPO 33.0."
task: math-metamath                                      # The paper's data; our prompt and step rule.
data: {verify_source: "hub:HuggingFaceH4/MATH-500:test"}  # The paper's.
