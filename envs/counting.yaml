# Counting things of one kind, in English, made on the spot. See docs/method.md.
train: lab:counting:train
validation: lab:counting:validation
test: lab:counting:test
prompt: "{problem}\n"
chat: false
step_rule: line
answer_form: hashes
oracle: counting
