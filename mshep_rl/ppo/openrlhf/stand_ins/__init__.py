"""Stand-ins for what OpenRLHF assumes and a machine lacks: vLLM, flash-attn, or a GPU. Start at `modules.py`.

A run that has all three uses nothing of this package.
"""
