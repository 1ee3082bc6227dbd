# RLHFlow's PRM from Mistral's solutions, which have Math-Shepherd's form. Each step is a user's turn, and is answered `+`.
weights: RLHFlow/Llama3.1-8B-PRM-Mistral-Data
kind: prm
step_rule: line
layout:
  chat: turn_a_step
  after_problem: " "
  marker: "Step {k}: "
  answer: " The answer is: {answer}"
  pooling: mean  # As in RLHFlow's math-rm/prm_evaluate.py.
  also_takes: [marker, paragraph, reasoning]
