# Use: for an agent with a PRM. The environment decides the total, and the PRM which turns are blamed.
turns: {weight: 1.0}
step:
  weight: 2.0
  transforms: [{type: blame, at: 0.5}]
advantage: {clock: step}
