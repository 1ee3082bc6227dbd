"""Scorers give a score to each step of a solution (a PRM) or to the whole solution (an ORM).

- `loading` turns a folder, a name, a URL or a function into a scorer. Start there.
- `scorer` is the interface, and the scorer that calls a user's function.
- `card` is what is known of a scorer without loading it.
- `model` runs a reward model in this process, and `forward` holds the forward passes that read its scores.
- `encoding` and `readouts/` are for the models that we train: the first makes their input, the second their scores.
- `released/` does both for other people's models.
- `windows` scores solutions that pass a model's context.
- `server/` serves a scorer over HTTP, and `client` asks such a server.

Only `model` and `released/heads` load torch when they are imported.
"""
