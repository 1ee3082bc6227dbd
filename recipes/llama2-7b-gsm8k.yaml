# Use: to repeat the paper's LLaMA2-7B on GSM8K. It needs 8 × 80 GB, and has not run at full size.
# The hub gives this model only after you accept its licence.
extends: mistral-7b-gsm8k
note: "The paper's greedy accuracy: SFT 66.6, RFT 68.5, ORM-PPO 70.8, step-PPO 73.2."
model: meta-llama/Llama-2-7b-hf  # The paper's.
sft: {lr: 2e-5}                  # The paper's.
ppo:
  flags:
    actor.adam.lr: 4e-7          # The paper's.
    actor.min_lr_ratio: 0.025    # The paper's: down to 1e-8.
