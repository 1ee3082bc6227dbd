"""Plumbing that knows nothing of the method: files, processes, Ray, the machine, retries, progress and secrets."""
