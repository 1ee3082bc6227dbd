"""Scorers give a score to each step of a solution (a PRM) or to the whole solution (an ORM).

Start at `loading`, which turns a folder, a name, a URL or a function into a `scorer`. Of these modules, only `model`
loads torch when it is imported. It reads a model that we trained through its `encoding` and one of the `readouts/`,
and a released one through its `layout`.
"""
