# Use: to repeat the paper's LLaMA2-7B on MATH. It needs 8 × 80 GB, and has not run at full size.
# The hub gives this model only after you accept its licence.
extends: mistral-7b-math
note: "The paper's greedy accuracy: SFT 19.2, RFT 19.9, ORM-PPO 20.8, step-PPO 21.6."
model: meta-llama/Llama-2-7b-hf  # The paper's.
sft: {lr: 2e-5}                  # The paper's.
ppo:
  flags:
    actor.adam.lr: 4e-7          # The paper's.
    actor.min_lr_ratio: 0.025    # The paper's: down to 1e-8.
