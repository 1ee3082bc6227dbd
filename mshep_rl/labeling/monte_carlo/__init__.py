"""The machinery of the method `monte_carlo`.

- `settings.py` has its keys.
- `problem.py` holds one problem's tree of prefixes, and turns what is known of them into labels.
- `strategies.py` and `adaptive.py` choose the prefixes to complete. Each strategy states its own highest cost.
- `rounds.py` draws the completions of many problems in full batches, and measures the progress.
"""
