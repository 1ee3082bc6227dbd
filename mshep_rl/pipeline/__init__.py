"""Runs a recipe as a series of stages, in a folder from which it can resume.

`plan` turns a `recipe` into `stages/`, and `checks` refuses what would stop them. `runner` then starts a `worker` for
each stage that the `run_folder` does not already hold, and gathers their `results`.
"""
