# Use: to pay each step's advantage, as Setlur et al. do, if your PRM has soft labels.
# Setlur et al.'s PAV (arXiv 2410.08146): the outcome, plus each step's advantage under a best-of-4 prover.
# It wants a PRM with soft labels. The weight and the bare problem's value are ours.
step:
  weight: 1.0
  transforms: [{type: pav, n: 4, start: 0.5}]
terminal: {outcome_weight: 1.0}
