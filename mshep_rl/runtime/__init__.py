"""Plumbing that knows nothing of the method.

- `files.py` writes files atomically, locks them, and recognises a full disk.
- `processes.py` starts child processes and keeps their logs, and `cluster.py` starts or joins Ray.
- `machine.py` finds the GPUs, the compilers and the libraries' versions.
- `progress.py` reports and draws progress.
- `retries.py` posts to a server that may be busy.
- `credentials.py` keeps secrets out of files and messages.
- `time_limit.py` stops a user's function that hangs.
"""
