# A checkpoint or a LoRA adapter from OpenRLHF's former `train_prm`, with the tokens and the data of its example script.
# Such a folder records none of this. If your training changed none of it, give `openrlhf-train-prm --weights FOLDER`.
# Otherwise, or for a recipe or the launcher, copy this file, add `weights: FOLDER`, and change what differs.
kind: prm
step_rule: line
layout:
  placeholder: "ки"  # --placeholder_token
  good: "+"  # The first of --reward_tokens.
  bad: "-"  # The second. A third is `neutral`.
  # The training data's `input`, which here is `{question} Step 1: ... ки\nStep 2: ... The answer is: 18 ки`.
  after_problem: " "
  marker: "Step {k}: "
  tag: " ки"
  separator: "\n"
  answer: " The answer is: {answer}"
  pooling: min
  also_takes: [marker, paragraph, reasoning]
