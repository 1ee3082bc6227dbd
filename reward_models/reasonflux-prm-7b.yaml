# Gen-Verse's PRM for long traces. It reads as Qwen's does, but is given no system turn.
weights: Gen-Verse/ReasonFlux-PRM-7B
kind: prm
step_rule: paragraph
layout:
  chat: one_turn
  tag: <extra_0>
  head: two_way
  also_takes: [line, marker, reasoning]
