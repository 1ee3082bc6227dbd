"""The method `monte_carlo`, which is Math-Shepherd's own. It draws what `labeling/strategies.py` asks for.

A label is a prefix's value under the completer. It does not say whether the prefix's last step is logically right.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from mshep_rl.agents.replay import check_replay
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.generation import Generator, Generators, Request, Sampling
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.labeling.cost import step_ends, tokenizer_of
from mshep_rl.labeling.interface import Advance, LabelledProblem, Method, Models, Problems
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.strategies import STRATEGIES, MonteCarloSettings, Prefix, ProblemState
from mshep_rl.models import Tokenizer
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Requests = dict[Prefix, Request]
Round = dict[ProblemState, Requests]
"""What each unfinished problem asks for next."""

_MOST_ROUNDS_HELD = 32
"""Finished problems wait their turn behind a slow one. At most so many rounds' worth of them are held in memory."""


class ByMonteCarlo(Method):
    """Calls a step good if a completion of the solution from there reaches the gold answer."""

    use = "first, if you have gold answers and can sample. It is the paper's method."
    settings: MonteCarloSettings

    needs_completer = True
    needs_gold_answers = True
    gives_counts = True

    def __init__(self, name: str, settings: MonteCarloSettings) -> None:
        super().__init__(name, settings)
        self._strategy = STRATEGIES[settings.strategy]
        self.gives_soft_labels = self._strategy.gives_soft_labels

    def label(self, problems: Problems, models: Models, seed: int, advance: Advance) -> Iterator[LabelledProblem]:
        assert models.completer
        task = models.task
        states = (self._strategy(_completable(own, task), task, self.settings, seed) for own in problems)
        for state in _run_rounds(states, models.completer, self.settings, advance):
            yield LabelledProblem(state.finish(), state.ledger)

    def check_solutions(self, solutions: Sequence[Solution], completer: Generators, refuse: bool) -> None:
        engine = completer.engine
        _completable(solutions, completer.task)
        if completer.task.environment:
            check_replay(completer.task, solutions, tokenizer_of(completer))
            return
        if engine.url and not (engine.tokenizer or completer.task.chat):
            return  # A served model need not have a tokenizer on this machine.
        try:
            tokenizer = tokenizer_of(completer)
        except ConfigError:
            return  # Loading the completer will say what is wrong with it.
        check_room(solutions, tokenizer, self.settings, refuse)

    def warn(self, ledger: Ledger) -> None:
        if 10 * ledger.cut_off_completions > ledger.completions:
            logger.warning(
                f"{ledger.cut_off_completions} of {ledger.completions} completions hit "
                f"max_new_tokens={self.settings.max_new_tokens}. "
                "They count as misses, so good steps may be labelled bad."
            )
        checked = ledger.checked_solutions
        if checked:
            share = ledger.faulty_solutions / checked
            low, high = wilson(share, checked)
            logger.log(
                logging.WARNING if low > 0.1 else logging.INFO,
                f"Of {checked} right solutions that were checked, {share:.0%} ({low:.0%} to {high:.0%}) have a prefix "
                "from which no completion was right. The unchecked ones are labelled good throughout.",
            )


def _completable(solutions: Sequence[Solution], task: Task) -> Sequence[Solution]:
    if not task.environment and any(solution.is_episode for solution in solutions):
        raise ConfigError("these are episodes, so their rollouts need the task whose `agent` or `gym` played them")
    return solutions


def check_room(solutions: Sequence[Solution], tokenizer: Tokenizer, settings: MonteCarloSettings, refuse: bool) -> None:
    """Checks that `max_new_tokens` covers what the solutions have left after their prefixes.

    A completion needs about as many tokens, and one that is cut off counts as a miss. With `refuse`, a default limit
    that is too short is an error. A limit that the user has chosen is only warned of.
    """
    tokens_left = [ends[-1] - end for ends in step_ends(solutions, tokenizer) for end in ends[:-1]]
    too_many = sum(count >= settings.max_new_tokens for count in tokens_left)
    if not too_many:
        return
    message = (
        f"After {too_many / len(tokens_left):.0%} of the prefixes, the solution goes on for more than "
        f"max_new_tokens={settings.max_new_tokens} (the median is {median(tokens_left):.0f} tokens, and the most "
        f"{max(tokens_left)}). Their completions will be cut off, and good steps labelled bad: raise it."
    )
    is_the_default = "max_new_tokens" not in settings.model_fields_set
    if refuse and is_the_default and too_many > len(tokens_left) / 10:
        raise ConfigError(message)
    if too_many > len(tokens_left) / 2:
        logger.warning("%s", message)


def _run_rounds(
    problems: Iterator[ProblemState], completer: Generator, sampling: Sampling, advance: Advance
) -> Iterator[ProblemState]:
    """Yields each problem, in order, once it needs no more completions.

    As problems finish, new ones take their place, so that stopping early leaves no batch short. The amounts that
    `advance` hears add up to the steps of all the solutions.
    """
    round_size = BATCHES_A_ROUND * sampling.batch_limit()
    meter = _ProgressMeter(advance, has_prefix_cache=getattr(completer, "has_prefix_cache", False))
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
        count = sum(map(_completions_in, asked.values()))
        while count < round_size and len(begun) < _MOST_ROUNDS_HELD * round_size:
            problem = next(problems, None)
            if problem is None:
                break
            begun.append(problem)
            count += ask(problem)
        if not begun:
            return
        if asked:
            targets = [(problem, prefix) for problem, requests in asked.items() for prefix in requests]
            requests = [asked[problem][prefix] for problem, prefix in targets]
            drawn = completer.generate(requests, sampling, meter.start_round(asked))
            for (problem, prefix), completions in zip(targets, drawn, strict=True):
                problem.record(prefix, completions)
        for problem in list(asked):
            ask(problem)
        while begun and begun[0] not in asked:
            yield begun.popleft()


def _completions_in(requests: Requests) -> int:
    return sum(request.n for request in requests.values())


class _ProgressMeter:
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
