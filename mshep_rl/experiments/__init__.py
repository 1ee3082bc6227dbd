"""Ablations over a recipe, and the tables, sentences and report that show the results of a run or an ablation."""
