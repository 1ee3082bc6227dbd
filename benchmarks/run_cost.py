"""Runs a command, and reports its wall time and its peak PSS summed over all its processes. Linux only.

Example: python benchmarks/run_cost.py make demo
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

INTERVAL_S = 2


def total_pss(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def main(command: list[str]) -> int:
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command) as process:
        root = psutil.Process(process.pid)
        while process.returncode is None:
            peak = max(peak, total_pss(root))
            with suppress(subprocess.TimeoutExpired):
                process.wait(INTERVAL_S)
    minutes = (time.monotonic() - started) / 60
    print(f"{minutes:.1f} minutes on {psutil.cpu_count()} cores, peak PSS {peak / 2**30:.2f} GiB")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
