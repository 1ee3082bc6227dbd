# Qwen's PRM. Its repository has code for its head, which is not run: `head: two_way` is the same layers.
weights: Qwen/Qwen2.5-Math-PRM-7B
kind: prm
step_rule: paragraph
layout:
  chat: one_turn
  system: 'Please reason step by step, and put your final answer within \boxed{}.'
  tag: <extra_0>
  head: two_way
  pooling: product  # As in the best-of-N of Qwen's post on the model.
  also_takes: [line, marker, reasoning]
