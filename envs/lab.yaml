# Chains of arithmetic modulo 100, made on the spot. See docs/method.md.
train: lab:train
validation: lab:validation
test: lab:test
prompt: "{problem}\n"
chat: false
step_rule: line
answer_form: answer_is
oracle: lab
