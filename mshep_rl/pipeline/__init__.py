"""Runs a recipe as a series of stages, in a folder from which it can resume.

- `recipe` and `sections` hold a run's settings, and `trial` shrinks them to a handful of rows.
- `python_recipes` reads a recipe whose values are Python functions and objects.
- `stage` says what a stage is, `stages/` has the built-in ones, and `plan` connects them.
- `checks` refuses a run before any work, and makes the dry run.
- `runner` starts a `worker` process for each stage that `run_folder/` does not already hold.
- `results` has the stages' metrics, which make up results.json.
"""
