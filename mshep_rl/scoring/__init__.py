"""Scorers of every kind, in this process or over HTTP. Only a reward model needs torch."""
