"""The reward server, which `mshep serve` runs. Start at `app.py`. Its client is `scoring/client.py`."""
