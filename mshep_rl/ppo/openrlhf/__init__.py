"""Every subclass of, patch to and stand-in for OpenRLHF. Each names the upstream code that makes it necessary.

`experience_maker.py`, `trainer.py` and `checkpoints.py` serve a run with step rewards. The rest serve every run.
"""
