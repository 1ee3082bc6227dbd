# Use: for an agent. Each turn is paid what its environment gave it.
turns: {weight: 1.0}
advantage: {clock: step}  # A gamma or a lambda below 1 then applies once a turn.
