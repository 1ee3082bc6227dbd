"""Step rewards inside OpenRLHF's own PPO. No other package imports openrlhf.

A step reward takes this way through an iteration:

1. `openrlhf/sampling.py` sends each prompt to an engine, with an `Assignment` as its label.
2. `agent.py` samples a response, finds its steps, grades it and has it scored. It returns a `Rollout` as the label.
3. `openrlhf/experience_maker.py` shapes the scores into rewards, and adds each one to its step's last token.

The files, by subject:

- `launcher.py` is the entry point. `flags.py` reads its arguments into the types of `plan.py`, and `checks/` refuses
  what cannot work. `sizes.py` counts a run's updates, GPUs and memory.
- `cluster.py` connects to Ray, and serves the reward models there.
- `rollout.py` holds what travels between the processes. `monte_carlo.py` and `reward_func.py` are two optional sources
  of the agent's scores.
- `metrics.py` measures a batch, and `journal.py` writes a run's files.
- `openrlhf/` holds every subclass of, patch to and stand-in for OpenRLHF.
"""
