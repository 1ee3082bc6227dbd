# Which holds up better on another distribution, the PRM or the ORM? The recipe names the test sets. See docs/results.md.
recipe: lab-transfer
jobs: 2
arms:
  sft: {method: sft, rounds: 1}
