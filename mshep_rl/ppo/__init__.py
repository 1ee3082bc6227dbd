"""Step rewards inside OpenRLHF's own PPO. `launcher.py` is the entry point. No other package imports openrlhf.

A step reward takes this way through an iteration:

1. `openrlhf/trainer.py` sends each prompt to an engine, with an `Assignment` (`rollout.py`) as its label.
2. `agent.py` samples a response, finds its steps, grades it and has it scored. It returns a `Rollout` as the label.
3. `openrlhf/experience_maker.py` shapes the scores into rewards, and adds each one to its step's last token.
"""
