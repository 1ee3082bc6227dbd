"""Load a reward model and score steps, in this process or over HTTP. Only `model` needs torch."""
