"""Ablations over a recipe, and the tables and the report that show their results."""
