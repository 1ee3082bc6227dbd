# The paper's own PRM. It reads BOS, then `{question} Step 1: ... ки\nStep 2: ... The answer is: 18 ки`.
weights: peiyi9979/math-shepherd-mistral-7b-prm
kind: prm
step_rule: line
layout:
  chat: none
  after_problem: " "
  marker: "Step {k}: "
  tag: " ки"  # With no space before them, the same letters are the token 1107, which has no score.
  separator: "\n"
  answer: " The answer is: {answer}"
  good: "+"
  bad: "-"
  ids: {good: 648, bad: 387, tag: 12902}
  pooling: min  # As in the paper.
  also_takes: [marker, paragraph, reasoning]
