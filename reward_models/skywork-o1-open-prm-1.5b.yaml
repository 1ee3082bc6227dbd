# Skywork's PRM. Its repository has code for its head, which is not run: `head: value` is the same layer.
weights: Skywork/Skywork-o1-Open-PRM-Qwen-2.5-1.5B
kind: prm
step_rule: line
layout:
  after_problem: "\n"
  tag: "\n"
  apart: true
  head: value
  pooling: mean  # As in the best-of-N on its model card.
  also_takes: [paragraph, marker, reasoning]
