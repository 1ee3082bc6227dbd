"""`mshep serve` under one-sample requests, as OpenRLHF sends them: beside itself unbatched, and beside offline scoring.

Example: python -m benchmarks.server runs/lab/prm runs/lab/sample/solutions.jsonl --burst 4096
"""

import asyncio
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_solutions
from mshep_rl.generation import deduplicate
from mshep_rl.records import Solution
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.server.local import served


async def _load(url: str, rows: Sequence[Solution], in_flight: int) -> tuple[float, list[float], Counter[int]]:
    """Requests a second, each one's seconds, and the statuses."""
    waiting, seconds, statuses = iter(rows), [], Counter[int]()
    timeout = aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:

        async def ask() -> None:
            for row in waiting:
                sent, body = time.perf_counter(), {"items": [{"problem": row.problem, "steps": row.steps}]}
                async with session.post(f"{url}/score", json=body) as reply:
                    await reply.read()
                statuses[reply.status] += 1
                seconds.append(time.perf_counter() - sent)

        started = time.perf_counter()
        await asyncio.gather(*(ask() for _ in range(in_flight)))
    return len(rows) / (time.perf_counter() - started), seconds, statuses


def _server_mib() -> float:
    (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(
    model: str, solutions: str, requests: int = 4096, in_flight: int = 256, unbatched: bool = True, burst: int = 0
) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows, offline = deduplicate(read_solutions(solutions))[:requests], RewardModel(model)
    offline.score_solutions(rows[:4])
    started = time.perf_counter()
    offline.score_solutions(rows)
    table: list[tuple[str, ...]] = [("offline", f"{len(rows) / (time.perf_counter() - started):.2f}", "", "")]
    with tempfile.TemporaryDirectory() as logs:
        for name, flags in [("served", []), ("served unbatched", ["--batch-tokens", "1"])][: 1 + unbatched]:
            with served(model, Path(logs) / "log", flags=flags) as url:
                asyncio.run(_load(url, rows[:4], 4))
                rate, seconds, statuses = asyncio.run(_load(url, rows, in_flight))
                assert statuses == {200: len(rows)}, statuses
                table.append((name, f"{rate:.2f}", *(f"{value:.3f}" for value in np.percentile(seconds, [50, 99]))))
                for _ in range(3 * bool(burst and not flags)):
                    before, (_, seconds, statuses) = (
                        _server_mib(),
                        asyncio.run(_load(url, (rows * burst)[:burst], burst)),
                    )
                    memory = f"the server's peak went from {before:.0f} to {_server_mib():.0f} MiB"
                    print(f"a burst of {burst}: statuses {dict(statuses)}, slowest {max(seconds):.1f} s; {memory}")
    print_table((f"{len(rows)} solutions, {in_flight} in flight", "a second", "p50, s", "p99, s"), table)


if __name__ == "__main__":
    typer.run(main)
