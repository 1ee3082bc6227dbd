# Use: to try search and fine-tuning in rounds, in place of PPO, on a CPU.
# After ReST-MCTS*: train a value model, search under it, fine-tune on the right paths, and do it all again.
extends: lab
method: rft
rounds: 2
sample: {problems: 2000, n: 8}  # A problem's solutions form the tree that gives the value targets.
label: {method: rest_mcts, drop_unsolved: true}
prm: {labels: soft, until_first_bad: false, encoding: {pooling: last}}
orm: null
search: {beams: 2, branches: 2, pooling: last, temperature: 1.0, max_new_tokens: 64, batch_size: 256}
ppo: {iterations: 20}  # No PPO runs. This gives each round 1,280 problems to search.
