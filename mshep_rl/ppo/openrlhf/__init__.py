"""Every subclass of, patch to and stand-in for OpenRLHF. Each names the upstream code that makes it necessary.

For step rewards:

- `experience_maker.py` adds them to OpenRLHF's rewards, and estimates the advantages.
- `sampling.py` sends the problems and the scorers to the agent.
- `trainer.py` puts those two into OpenRLHF's trainers, and logs our metrics.
- `checkpoints.py` makes a resumed run go on as an unbroken one would.

For every run, with or without step rewards:

- `arguments.py` runs OpenRLHF's parser and its checks.
- `whole_batches.py`, `ranks.py` and `replay_buffer.py` train on every rollout, whatever the size of a batch.
- `cpu/` is the adapter for a machine with no GPU.
"""
