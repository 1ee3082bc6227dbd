"""Everything that the launcher refuses or warns of.

- `values.py`: the flags' values, alone and beside the shaping config.
- `inputs.py`: the policy, the critic, the prompts and the output folders.
- `rewards.py`: the reward models, and the rewards that a checkpoint was trained on.
- `machine.py`: what is installed, and whether the models fit the GPUs.
"""
