# Use: for the paper's ORM-PPO baseline, which pays an outcome model's score.
# ORM-PPO, the paper's baseline: the outcome model's score, once, at the end.
terminal: {orm_weight: 1.0}
