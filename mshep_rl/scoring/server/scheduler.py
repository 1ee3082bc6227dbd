"""The server's queue, which gathers the solutions of concurrent requests into batches for whichever replica is free."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from mshep_rl.errors import DataError, MshepError, RewardError
from mshep_rl.runtime.time_limit import TimedOut
from mshep_rl.scoring.scorer import Item, LoadedScorer

ITEMS_PER_TURN = 512
"""The solutions that a replica takes at once and sorts by length. More would pad less, and keep the first waiting."""
_PLAIN_BATCH_ITEMS = 64
"""The solutions that any other scorer of batches is given at once. Between two such calls, unwanted work is dropped."""

Scores = list[list[float]]
_Encoded = Any
"""A solution in whatever form its replica's `encode` gives it."""
_Results = dict[int, list[float] | RewardError]
"""The scores of some rows, or the errors in their place, by the rows' indices."""


@runtime_checkable
class _Replica(Protocol):
    """What the scheduler needs of a scorer. A reward model has these methods, and `_PlainReplica` adapts the others."""

    def encode(self, problem: str, steps: Sequence[str]) -> _Encoded:
        """Encodes one solution alone, so that one which is too long harms no other."""

    def run(self, rows: Sequence[_Encoded]) -> Iterator[_Results]:
        """Scores the rows, and yields the results of each batch as it finishes."""


@dataclass(eq=False)
class _Job:
    """The solutions of one request, and their scores so far."""

    items: Sequence[Item]
    result: asyncio.Future[Scores]
    scores: dict[int, list[float]] = field(default_factory=dict)
    failed: bool = False

    @property
    def is_wanted(self) -> bool:
        return not (self.failed or self.result.cancelled())


class _Row(NamedTuple):
    """One encoded solution, with its job and its position in that job."""

    encoded: _Encoded
    job: _Job
    position: int


class Scheduler:
    """A queue with a thread for each replica. No batch waits to fill: the next is whatever has come during the last."""

    def __init__(self, replicas: Sequence[LoadedScorer]) -> None:
        self.queued = 0
        """The number of solutions that are accepted and not yet answered."""
        self._replica_count = len(replicas)
        self._jobs: deque[_Job] = deque()
        self._arrived = threading.Condition()
        for scorer in replicas:
            replica = scorer if isinstance(scorer, _Replica) else _PlainReplica(scorer)
            threading.Thread(target=self._work, args=(replica,), daemon=True).start()

    async def score(self, items: Sequence[Item]) -> Scores:
        """Returns the items' scores. If the caller is cancelled, what is left of their work is dropped."""
        if not items:
            return []
        job = _Job(items, asyncio.get_running_loop().create_future())
        self.queued += len(items)
        with self._arrived:
            self._jobs.append(job)
            self._arrived.notify()
        try:
            return await job.result
        finally:
            self.queued -= len(items)

    def _work(self, replica: _Replica) -> None:
        while True:
            jobs = self._take_jobs()
            try:
                rows = [row for job in jobs for row in _encode(replica, job)]
                while rows:
                    rows = _score_while_wanted(replica, rows)
            except Exception as error:  # Every caller must hear, and the thread must live on.
                _answer({job: RewardError(f"the reward model failed: {error!r}") for job in jobs})

    def _take_jobs(self) -> list[_Job]:
        """Waits for work, and returns one replica's share of it."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._jobs)
            room = min(ITEMS_PER_TURN, math.ceil(self.queued / self._replica_count))
            jobs: list[_Job] = []
            while self._jobs and (room > 0 or not jobs):
                job = self._jobs.popleft()
                if not job.result.cancelled():
                    jobs.append(job)
                    room -= len(job.items)
            return jobs


def _encode(replica: _Replica, job: _Job) -> list[_Row]:
    """Returns a job's rows. If one of its solutions cannot be encoded, it refuses the job and returns none."""
    rows = []
    for position, (problem, steps) in enumerate(job.items):
        try:
            rows.append(_Row(replica.encode(problem, steps), job, position))
        except DataError as error:
            _answer({job: type(error)(f"items.{position}: {error}")})
            return []
    return rows


def _score_while_wanted(replica: _Replica, rows: list[_Row]) -> list[_Row]:
    """Scores rows until a job fails or loses its client, and returns the rows that the other jobs still wait for."""
    jobs = {row.job for row in rows}
    unscored = set(range(len(rows)))
    for results in replica.run([row.encoded for row in rows]):
        answers: dict[_Job, Scores | Exception] = {}
        for index, result in results.items():
            job = rows[index].job
            if isinstance(result, Exception):
                job.failed = True
                answers[job] = result
                continue
            job.scores[rows[index].position] = result
            if len(job.scores) == len(job.items):
                answers[job] = [job.scores[position] for position in range(len(job.items))]
        _answer(answers)
        unscored -= results.keys()
        if not all(job.is_wanted for job in jobs):
            break
    return [rows[index] for index in sorted(unscored) if rows[index].job.is_wanted]


def _answer(answers: dict[_Job, Scores | Exception]) -> None:
    """Hands the jobs' scores or errors from a replica's thread to the event loop, all in one call."""

    def settle() -> None:
        for job, answer in answers.items():
            if job.result.done():
                continue
            if isinstance(answer, Exception):
                job.result.set_exception(answer)
            else:
                job.result.set_result(answer)

    if answers:
        loop = next(iter(answers)).result.get_loop()
        loop.call_soon_threadsafe(settle)


class _PlainReplica:
    """A `_Replica` made of a scorer that has only `score`, such as a user's function."""

    def __init__(self, scorer: LoadedScorer) -> None:
        self._scorer = scorer
        self._batch_size = _PLAIN_BATCH_ITEMS if getattr(scorer, "takes_batches", True) else 1

    def encode(self, problem: str, steps: Sequence[str]) -> Item:
        return problem, steps

    def run(self, rows: Sequence[Item]) -> Iterator[_Results]:
        for start in range(0, len(rows), self._batch_size):
            yield from self._run_batch(rows[start : start + self._batch_size], start)

    def _run_batch(self, rows: Sequence[Item], start: int) -> Iterator[_Results]:
        try:
            yield dict(enumerate(self._scorer.score(rows), start))
        except TimedOut as error:  # To try each row again could take the whole limit for each.
            yield dict.fromkeys(range(start, start + len(rows)), RewardError(str(error)))
        except MshepError as error:
            if len(rows) == 1:
                yield {start: RewardError(str(error))}
                return
            for index, row in enumerate(rows, start):  # Only the request that holds the failing row is to be refused.
                yield from self._run_batch([row], index)
