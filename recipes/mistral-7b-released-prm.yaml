# A short cut: PPO with the paper's released PRM, so no reward model is trained.
# For 8 × 80 GB. It has not been run at full size: see docs/recipes.md.
extends: mistral-7b-gsm8k
given: {prm: math-shepherd-mistral-7b-prm}  # The paper's.
orm: null                                   # The paper released none.
