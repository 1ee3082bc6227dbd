# RLHFlow's PRM from DeepSeekMath's solutions. Each step is a user's turn, and is answered `+`.
weights: RLHFlow/Llama3.1-8B-PRM-Deepseek-Data
kind: prm
step_rule: paragraph
layout:
  chat: turn_a_step
  after_problem: " "
  pooling: mean  # As in RLHFlow's math-rm/prm_evaluate.py.
  also_takes: [line, marker, reasoning]
