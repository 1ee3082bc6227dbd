# Gen-Verse's PRM for long traces. It reads as Qwen's does, but is given no system turn.
weights: Gen-Verse/ReasonFlux-PRM-7B
kind: prm
step_rule: paragraph
layout:
  chat: one_turn
  tag: <extra_0>
  head: two_way
  pooling: mean  # Its paper adds a reward for the whole trace to this, which its released code does not compute.
  also_takes: [line, marker, reasoning]
