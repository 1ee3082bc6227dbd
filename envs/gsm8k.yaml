# GSM8K for a chat model that is fine-tuned on its solutions: one line a step, and `#### n` at the end.
train: hub:openai/gsm8k:main:train
validation: null  # Held out of `train`.
test: hub:openai/gsm8k:main:test
prompt: "{problem}"
chat: true
step_rule: line
answer_form: hashes
