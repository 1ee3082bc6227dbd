"""The server's queue: gathers what concurrent requests want scored into batches, for whichever replica is free."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from mshep_rl.errors import DataError, MshepError, RewardError
from mshep_rl.runtime.time_limit import TimedOut
from mshep_rl.scoring.scorer import Item, LoadedScorer

ITEMS_A_TURN = 512
"""What a replica takes at once and sorts by length. More would pad less, and keep the first in line waiting longer."""
_PLAIN_ITEMS = 64
"""What any other scorer of batches is given at once. Between two such calls, work that no one waits for is dropped."""

Scores = list[list[float]]


@runtime_checkable
class _Replica(Protocol):
    """A reward model encodes each solution alone, so that one which is too long harms no other."""

    def encode(self, problem: str, steps: Sequence[str]) -> Any: ...

    def run(self, rows: Sequence[Any]) -> Iterator[dict[int, list[float] | RewardError]]: ...


class _PlainReplica:
    """Any other scorer, as a replica."""

    def __init__(self, scorer: LoadedScorer) -> None:
        self._scorer = scorer
        self._at_once = _PLAIN_ITEMS if getattr(scorer, "takes_batches", True) else 1

    def encode(self, problem: str, steps: Sequence[str]) -> Item:
        return problem, steps

    def run(self, rows: Sequence[Item]) -> Iterator[dict[int, list[float] | RewardError]]:
        for start in range(0, len(rows), self._at_once):
            yield from self._run_part(rows[start : start + self._at_once], start)

    def _run_part(self, rows: Sequence[Item], start: int) -> Iterator[dict[int, list[float] | RewardError]]:
        try:
            yield dict(enumerate(self._scorer.score(rows), start))
        except TimedOut as error:  # To try each row again could take the whole limit for each.
            yield dict.fromkeys(range(start, start + len(rows)), RewardError(str(error)))
        except MshepError as error:
            if len(rows) == 1:
                yield {start: RewardError(str(error))}
                return
            for index, row in enumerate(rows, start):  # Only the request that holds the failing one is to be refused.
                yield from self._run_part([row], index)


@dataclass(eq=False)
class _Job:
    items: Sequence[Item]
    result: "asyncio.Future[Scores]"
    scores: dict[int, list[float]] = field(default_factory=dict)
    failed: bool = False

    @property
    def is_wanted(self) -> bool:
        return not (self.failed or self.result.cancelled())


_Row = tuple[Any, tuple[_Job, int]]
"""An encoded solution, with its job and its place in that job."""


class Scheduler:
    """Each replica has a thread. No batch waits to fill: the next is whatever has come during the last."""

    def __init__(self, replicas: Sequence[LoadedScorer]) -> None:
        self._replicas = replicas
        self._jobs: deque[_Job] = deque()
        self._arrived = threading.Condition()
        self.items = 0
        """Accepted, and not yet answered."""
        for scorer in replicas:
            replica = scorer if isinstance(scorer, _Replica) else _PlainReplica(scorer)
            threading.Thread(target=self._work, args=(replica,), daemon=True).start()

    async def score(self, items: Sequence[Item]) -> Scores:
        if not items:
            return []
        job = _Job(items, asyncio.get_running_loop().create_future())
        self.items += len(items)
        with self._arrived:
            self._jobs.append(job)
            self._arrived.notify()
        try:
            return await job.result
        finally:
            self.items -= len(items)

    def _work(self, replica: _Replica) -> None:
        while True:
            jobs = self._take()
            try:
                self._run(replica, jobs)
            except Exception as error:  # Every caller must hear, and the thread must live on.
                _answer({job: RewardError(f"the reward model failed: {error!r}") for job in jobs})

    def _take(self) -> list[_Job]:
        with self._arrived:
            self._arrived.wait_for(lambda: self._jobs)
            room, jobs = min(ITEMS_A_TURN, math.ceil(self.items / len(self._replicas))), list[_Job]()
            while self._jobs and (room > 0 or not jobs):
                if not (job := self._jobs.popleft()).result.cancelled():
                    jobs.append(job)
                    room -= len(job.items)
            return jobs

    def _run(self, replica: _Replica, jobs: list[_Job]) -> None:
        rows: list[Any] = []
        owners: list[tuple[_Job, int]] = []
        for job in jobs:
            own: list[Any] = []
            try:
                for item in job.items:
                    own.append(replica.encode(*item))
            except DataError as error:
                _answer({job: type(error)(f"items.{len(own)}: {error}")})
            else:
                rows += own
                owners += [(job, index) for index in range(len(own))]
        waiting = list(zip(rows, owners, strict=True))
        while waiting:
            waiting = self._score(replica, waiting)

    def _score(self, replica: _Replica, waiting: list[_Row]) -> list[_Row]:
        """Stops early once a job has failed or lost its client, and returns the rows that others still wait for."""
        rows, owners = zip(*waiting, strict=True)
        jobs, left = {job for job, _ in owners}, set(range(len(rows)))
        for results in replica.run(rows):
            answers: dict[_Job, Scores | Exception] = {}
            for row, result in results.items():
                job, index = owners[row]
                if isinstance(result, Exception):
                    answers[job], job.failed = result, True
                    continue
                job.scores[index] = result
                if len(job.scores) == len(job.items):
                    answers[job] = [job.scores[k] for k in range(len(job.items))]
            _answer(answers)
            left -= results.keys()
            if not all(job.is_wanted for job in jobs):
                break
        return [waiting[row] for row in sorted(left) if owners[row][0].is_wanted]


def _answer(answers: dict[_Job, Scores | Exception]) -> None:
    def settle() -> None:
        for job, answer in answers.items():
            if job.result.done():
                continue
            if isinstance(answer, Exception):
                job.result.set_exception(answer)
            else:
                job.result.set_result(answer)

    if answers:
        next(iter(answers)).result.get_loop().call_soon_threadsafe(settle)
