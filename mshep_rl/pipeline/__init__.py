"""Recipes, their stages, and the run folder that lets a run resume."""
