# The paper, read literally: each step earns its PRM score. Every extra step earns more, so a policy can hack it.
step: {weight: 1.0, transforms: []}
