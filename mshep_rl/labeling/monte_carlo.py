"""Labels each step by completing the solution from there."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from mshep_rl.generation import Generator, Request
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.labeling.adaptive import AdaptiveState
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.meter import Meter
from mshep_rl.labeling.prefixes import Prefix
from mshep_rl.labeling.problem import ProblemState
from mshep_rl.labeling.settings import Labeling
from mshep_rl.records import Solution


def label_by_rollouts(
    completer: Generator,
    problems: Iterable[Sequence[Solution]],
    labeling: Labeling,
    seed: int = 0,
    advance: Callable[[float], None] | None = None,
) -> Iterator[tuple[list[Solution], Ledger]]:
    """Yields each problem's solutions with their labels, and what those cost, in order.

    It works in rounds. As problems finish, new ones take their place, so stopping early leaves no batch short.
    `advance` is told of the work as it is done, in steps. Its amounts add up to the steps of all the solutions.
    """
    waiting, size = iter(problems), BATCHES_A_ROUND * labeling.batch_size
    states: deque[ProblemState] = deque()
    asked: dict[ProblemState, dict[Prefix, Request]] = {}
    meter = Meter(advance, getattr(completer, "remembers", False))
    kind = AdaptiveState if labeling.strategy == "adaptive" else ProblemState
    while True:
        count = sum(request.n for requests in asked.values() for request in requests.values())
        # The second bound is on the finished problems that wait their turn behind a slow one.
        while count < size and len(states) < 32 * size and (solutions := next(waiting, None)) is not None:
            states.append(state := kind(solutions, completer.task, labeling, seed))
            if requests := state.requests():
                asked[state] = requests
                count += sum(request.n for request in requests.values())
            else:
                meter.finish(state)
        if not states:
            return
        batch = [(state, prefix, request) for state, requests in asked.items() for prefix, request in requests.items()]
        drawn = (
            completer.generate([request for *_, request in batch], labeling, meter.start_round(asked)) if batch else []
        )
        for (state, prefix, _), completions in zip(batch, drawn, strict=True):
            state.record(prefix, completions)
        for state in list(asked):
            if requests := state.requests():
                asked[state] = requests
            else:
                del asked[state]
                meter.finish(state)
        while states and states[0] not in asked:
            state = states.popleft()
            yield state.finish(), state.ledger
