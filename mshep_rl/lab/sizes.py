"""The names of the lab's untrained models. They are apart from the models, which take seconds to import."""

WIDTHS = {"lab": 64, "lab:small": 32}
"""Each one's hidden size."""
