"""Every subclass of, patch to and stand-in for OpenRLHF. Each names the upstream code that makes it necessary.

`trainer.py` serves a run with step rewards, and installs `prompts.py`, `sampler.py`, `experience_maker.py`,
`recording.py` and `checkpoints.py`. The rest serve every run.
"""
