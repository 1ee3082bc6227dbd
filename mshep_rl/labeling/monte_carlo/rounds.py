"""Draws the completions of many problems in rounds, and measures the progress."""

import math
from collections import deque
from collections.abc import Callable, Iterator

from mshep_rl.generation import Generator, Request, Sampling
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.labeling.interface import Advance
from mshep_rl.labeling.monte_carlo.problem import Prefix, ProblemState

Requests = dict[Prefix, Request]
Round = dict[ProblemState, Requests]
"""What each unfinished problem asks for next."""

_MOST_ROUNDS_HELD = 32
"""Finished problems wait their turn behind a slow one. At most so many rounds' worth of them are held in memory."""


def run_rounds(
    problems: Iterator[ProblemState], completer: Generator, sampling: Sampling, advance: Advance
) -> Iterator[ProblemState]:
    """Yields each problem, in order, once it needs no more completions.

    As problems finish, new ones take their place, so that stopping early leaves no batch short. The amounts that
    `advance` hears add up to the steps of all the solutions.
    """
    round_size = BATCHES_A_ROUND * sampling.batch_size
    meter = ProgressMeter(advance, has_prefix_cache=getattr(completer, "has_prefix_cache", False))
    begun: deque[ProblemState] = deque()
    asked: Round = {}

    def ask(problem: ProblemState) -> int:
        """Puts the problem's next requests in the round, or finishes it. Returns the completions that it asks for."""
        requests = problem.requests()
        if requests:
            asked[problem] = requests
        else:
            asked.pop(problem, None)
            meter.finish(problem)
        return _completions_in(requests)

    while True:
        completions = sum(map(_completions_in, asked.values()))
        while completions < round_size and len(begun) < _MOST_ROUNDS_HELD * round_size:
            problem = next(problems, None)
            if problem is None:
                break
            begun.append(problem)
            completions += ask(problem)
        if not begun:
            return
        if asked:
            _draw(asked, completer, sampling, meter)
        for problem in list(asked):
            ask(problem)
        while begun and begun[0] not in asked:
            yield begun.popleft()


def _draw(asked: Round, completer: Generator, sampling: Sampling, meter: "ProgressMeter") -> None:
    """Draws a round's completions in one call, and hands each problem its own."""
    targets = [(problem, prefix) for problem, requests in asked.items() for prefix in requests]
    requests = [asked[problem][prefix] for problem, prefix in targets]
    drawn = completer.generate(requests, sampling, meter.start_round(asked))
    for (problem, prefix), completions in zip(targets, drawn, strict=True):
        problem.record(prefix, completions)


def _completions_in(requests: Requests) -> int:
    return sum(request.n for request in requests.values())


class ProgressMeter:
    """Counts a problem's steps as done in proportion to the work that its completions have taken.

    Counting finished problems would show nothing for long, since most of them finish together, near the end.
    """

    def __init__(self, advance: Advance, has_prefix_cache: bool) -> None:
        self._advance = advance
        self._has_prefix_cache = has_prefix_cache
        self._shares: dict[ProblemState, float] = {}
        """For each unfinished problem, the share of its completions that has been counted."""
        self._unreported_steps = 0.0

    def start_round(self, asked: Round) -> Callable[[int], None] | None:
        """Returns the function that reports the round's work, bit by bit, as its completions finish."""
        advance = self._advance
        if advance is None:
            return None
        sizes = {problem: _completions_in(requests) for problem, requests in asked.items()}
        for problem, size in sizes.items():
            share = self._shares.get(problem, 0.0)
            self._count(problem, share + (1 - share) * size / problem.completions_left())
        steps_a_completion = self._unreported_steps / sum(sizes.values())

        def on_completions(count: int) -> None:
            self._unreported_steps -= steps_a_completion * count
            advance(steps_a_completion * count)

        return on_completions

    def finish(self, problem: ProblemState) -> None:
        """Reports all that is left of a problem that needs no more completions."""
        self._count(problem, 1.0)
        del self._shares[problem]
        if self._advance:
            self._advance(self._unreported_steps)
        self._unreported_steps = 0.0

    def _count(self, problem: ProblemState, share: float) -> None:
        work_before = self._work(self._shares.get(problem, 0.0))
        self._unreported_steps += problem.ledger.steps * (self._work(share) - work_before)
        self._shares[problem] = share

    def _work(self, share: float) -> float:
        """Returns the share of a problem's work that this share of its completions takes.

        With a prefix cache the first completions cost the most, so the work is taken to grow as the square root.
        """
        return math.sqrt(share) if self._has_prefix_cache else share
