"""Gathers the single solutions that an event loop's tasks want scored into few requests, over a model's replicas."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from mshep_rl.scoring.scorer import Item, Scorer

ITEMS_PER_REQUEST = 64


class BatchingClient:
    """Each replica has one request at a time, and the next takes whatever has come meanwhile."""

    def __init__(self, replicas: Sequence[Scorer]) -> None:
        self._idle = deque(replicas)
        self._threads = ThreadPoolExecutor(len(replicas))  # The loop's own stay free while a server is away.
        self._waiting: deque[tuple[Item, asyncio.Future[list[float]]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    async def score(self, item: Item) -> list[float]:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._idle:
            sender = asyncio.create_task(self._send(self._idle.popleft()))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        return await result

    async def _send(self, replica: Scorer) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(ITEMS_PER_REQUEST, len(self._waiting)))]
            try:
                rows = await asyncio.wrap_future(self._threads.submit(replica.score, [item for item, _ in batch]))
            except Exception as error:  # The run ends here, so those behind must not each wait out the retries again.
                batch += self._waiting
                self._waiting.clear()
                for _, result in batch:
                    if not result.cancelled():
                        result.set_exception(error)
            else:
                for (_, result), row in zip(batch, rows, strict=True):
                    if not result.cancelled():
                        result.set_result(row)
        self._idle.append(replica)
