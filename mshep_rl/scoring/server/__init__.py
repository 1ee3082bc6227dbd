"""The reward server, which `mshep serve` runs. `scoring/client.py` is its client.

- `app.py` has the routes. A request passes `gate.py`, and then waits in `scheduler.py` for a replica of the scorer.
- `listening.py` runs the app on a socket.
- `local.py` starts a server in a child process, and keeps it running.
"""
