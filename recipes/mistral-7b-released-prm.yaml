# Use: to train no reward model, with the paper's PRM. It needs 8 × 80 GB, and has not run at full size.
# A short cut: PPO with the paper's released PRM, so no reward model is trained.
extends: mistral-7b-gsm8k
given: {prm: math-shepherd-mistral-7b-prm}  # The paper's.
orm: null                                   # The paper released none.
