# Shows a hack: every extra step earns more, so a policy adds steps until it is cut off.
# The paper, read literally: each step earns its PRM score.
step: {weight: 1.0, transforms: []}
