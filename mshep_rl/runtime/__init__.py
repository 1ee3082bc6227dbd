"""Plumbing that knows nothing of the method: files, processes, Ray, progress, retries, secrets and time limits."""
