"""The server's queue, which gathers the solutions of concurrent requests into batches for whichever replica is free."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from mshep_rl.errors import DataError, RewardError
from mshep_rl.scoring.scorer import Item, LoadedScorer

QUEUE_ITEMS = 32_768
"""The solutions that may wait. OpenRLHF sends a whole rollout batch at once, such as 1,024 × 16, and soon gives up."""
ITEMS_PER_TURN = 512
"""The solutions that a replica takes at once and sorts by length. More would pad less, and keep the first waiting."""

Scores = list[list[float]]


@dataclass(eq=False)
class _Job:
    """The solutions of one request, and their scores so far."""

    items: Sequence[Item]
    result: asyncio.Future[Scores]
    scores: dict[int, list[float]] = field(default_factory=dict)
    failed: bool = False


class _Replica:
    """A copy of the scorer, which may be asleep. It does one thing at a time, so it never moves while it scores."""

    def __init__(self, scorer: LoadedScorer) -> None:
        self._scorer = scorer
        self._busy = threading.RLock()

    def score(self, jobs: list[_Job]) -> None:
        with self._busy:
            self.wake_up()
            _score_jobs(self._scorer, jobs)

    def sleep(self) -> None:
        with self._busy:
            self._scorer.sleep()

    def wake_up(self) -> None:
        with self._busy:
            if not self._scorer.asleep:
                return
            try:
                self._scorer.wake_up()
            except RuntimeError as error:
                self._scorer.sleep()  # It frees the part that has moved.
                raise RewardError(
                    "the reward model could not go back to its GPU: lower --vllm.gpu_memory_utilization, "
                    f"or give it its own with --mshep.reward_gpus ({error})"
                ) from error


class Scheduler:
    """A queue with a thread for each replica. No batch waits to fill: the next is whatever has come during the last."""

    def __init__(self, replicas: Sequence[LoadedScorer]) -> None:
        self.queued = 0
        """The number of solutions that are accepted and not yet answered."""
        self.replicas = [_Replica(scorer) for scorer in replicas]
        self._jobs: deque[_Job] = deque()
        self._arrived = threading.Condition()
        for replica in self.replicas:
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
                replica.score(jobs)
            except Exception as error:  # Every caller must hear, and the thread must live on.
                _answer({job: RewardError(f"the reward model failed: {error!r}") for job in jobs})

    def _take_jobs(self) -> list[_Job]:
        """Waits for work, and returns one replica's share of it."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._jobs)
            room = min(ITEMS_PER_TURN, math.ceil(self.queued / len(self.replicas)))
            jobs: list[_Job] = []
            while self._jobs and (room > 0 or not jobs):
                job = self._jobs.popleft()
                if not job.result.cancelled():
                    jobs.append(job)
                    room -= len(job.items)
            return jobs


def _score_jobs(replica: LoadedScorer, jobs: list[_Job]) -> None:
    """Answers each job as soon as it is whole or has failed. The rest of one that no client waits for is dropped."""
    items = [item for job in jobs for item in job.items]
    owners = [(job, position) for job in jobs for position in range(len(job.items))]

    def is_wanted(index: int) -> bool:
        job, _ = owners[index]
        return not (job.failed or job.result.cancelled())

    for results in replica.score_each(items, is_wanted):
        answers: dict[_Job, Scores | Exception] = {}
        for index, result in results.items():
            job, position = owners[index]
            if isinstance(result, Exception):
                job.failed = True
                answers[job] = type(result)(f"items.{position}: {result}") if isinstance(result, DataError) else result
                continue
            job.scores[position] = result
            if len(job.scores) == len(job.items):
                answers[job] = [scores for _, scores in sorted(job.scores.items())]
        _answer(answers)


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
        next(iter(answers)).result.get_loop().call_soon_threadsafe(settle)
