"""Writes a reward model, or step labels, as a folder that needs nothing of this package and is ready for the hub.

`reward_model` and `labels` each write one kind, into the new folder that `folder` makes. Nothing is uploaded.
"""
