# PURE's PRM, which reads as every model from TRL's PRMTrainer does. `tag` is that trainer's `step_separator`.
weights: jinachris/PURE-PRM-7B
kind: prm
step_rule: paragraph
layout:
  after_problem: ""
  tag: "\n"
  apart: true
  head: classifier
  pooling: min  # Its authors rank by a softmax-weighted sum, which they use to approximate the minimum.
  also_takes: [line, marker, reasoning]
