# Use: as the baseline for `turns`. It pays an agent's rewards as one sum at the end, as OpenRLHF does.
turns: {weight: 1.0, summed: true}
advantage: {clock: step}
