# The lab's problems, with a calculator that the policy calls at each turn. See docs/agents.md.
gym: mshep_rl:Calculator-v0
train: lab:calculator:train
validation: lab:calculator:validation
test: lab:calculator:test
prompt: "{problem}\n"
oracle: calculator
