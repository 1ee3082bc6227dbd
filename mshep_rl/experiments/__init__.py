"""Ablations over a recipe, and what shows the results of a run or an ablation.

- `ablation` runs arms × seeds of a recipe, and `comparison` sets their results against each other.
- `tables` and `findings` put results into rows and into sentences.
- `report` gathers those and the `plots` into report.html.
"""
