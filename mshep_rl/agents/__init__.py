"""Plays episodes against a task's environment, which is an OpenRLHF agent file or a Gymnasium environment.

- `episode.py` records one episode, and checks all that the environment returns. Start there.
- `gym_agent.py` gives a Gymnasium environment the interface of OpenRLHF's agents, and `chat.py` its template.
- `loading.py` finds the agent in a file, and checks an environment before any work starts.
- `loop.py` runs the environments in a thread of their own, and finds one that hangs. `relay.py` calls into it.
- `playing.py` plays given actions, for labelling, fine-tuning and the audit. In PPO, OpenRLHF's own loop plays.
- `replay.py` plays recorded turns again, and refuses an environment that answers otherwise.
"""
