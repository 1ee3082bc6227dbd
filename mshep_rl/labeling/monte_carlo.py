"""Labels each step by completing the solution from there, N times."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PositiveInt

from mshep_rl import progress
from mshep_rl.generation import Generator, Request, Sampling, deduplicate
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.labeling.balance import warn_if_lopsided
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution

Strategy = Literal["paper", "exact"]


class Labeling(Sampling):
    n: PositiveInt = 8
    strategy: Strategy = "exact"
    """`paper` draws N completions for every non-final step, and gives hard and soft labels. `exact` gives hard labels
    of the same distribution for less: equal prefixes share completions, and a prefix stops at its first hit."""


def hard_estimate(hits: int) -> bool:
    """The paper's HE: some completion reached the gold answer."""
    return hits > 0


def soft_estimate(hits: int, n: int) -> float:
    """The paper's SE: the share of completions that did."""
    return hits / n


@dataclass
class _Prefix:
    request: Request
    gold: str
    hits: int = 0
    rollouts: int = 0


def label_solutions(
    completer: Generator, solutions: Sequence[Solution], labeling: Labeling
) -> tuple[list[Solution], Ledger]:
    """The solutions with their labels, in order, and what that cost. A last step is labelled by its own answer."""
    started = time.monotonic()
    ledger = Ledger(
        solutions=len(solutions),
        steps=sum(len(solution.steps) for solution in solutions),
        paper_completions=labeling.n * sum(len(solution.steps[:-1]) for solution in deduplicate(solutions)),
    )
    prefixes: dict[Hashable, _Prefix] = {}
    chains = []
    for row, solution in enumerate(solutions):
        chain = []
        for count in range(1, len(solution.steps)):
            request = Request(solution.problem, solution.prefix(count))
            key = (request, solution.gold) if labeling.strategy == "exact" else (row, count)
            chain.append(prefixes.setdefault(key, _Prefix(request, solution.gold)))
        chains.append(chain)

    _estimate(completer, list(prefixes.values()), labeling, ledger)

    labelled = []
    for solution, chain in zip(solutions, chains, strict=True):
        verdict = completer.task.judge(solution.text, solution.gold, solution.cut_off)
        ledger.grader_timeouts += verdict.reason == "timeout"
        labelled.append(_with_labels(solution, chain, verdict.correct, labeling))
    ledger.seconds = round(time.monotonic() - started, 1)
    warn_of_timeouts(ledger.grader_timeouts, ledger.completions + ledger.solutions)
    warn_if_lopsided(
        [label for solution in labelled for label in solution.labels or []], "step labels", labelled, completer.task
    )
    return labelled, ledger


def _estimate(completer: Generator, prefixes: list[_Prefix], labeling: Labeling, ledger: Ledger) -> None:
    # Progress counts N completions a prefix, drawn or saved.
    advance = progress.counter("completions", len(prefixes) * labeling.n)
    if labeling.strategy == "paper":
        _roll_out(completer, [prefix for prefix in prefixes for _ in range(labeling.n)], labeling, ledger, advance)
        return
    for left in reversed(range(labeling.n)):
        _roll_out(completer, prefixes, labeling, ledger, advance)
        advance(left * sum(prefix.hits for prefix in prefixes))
        prefixes = [prefix for prefix in prefixes if not prefix.hits]


def _roll_out(
    completer: Generator, prefixes: list[_Prefix], sampling: Sampling, ledger: Ledger, advance: Callable[[int], None]
) -> None:
    completions = completer.generate([prefix.request for prefix in prefixes], sampling, advance)
    for prefix, completion in zip(prefixes, completions, strict=True):
        verdict = completer.task.judge(prefix.request.prefix + completion.text, prefix.gold, completion.cut_off)
        prefix.rollouts += 1
        prefix.hits += verdict.correct
        ledger.add(completion, verdict)


def _with_labels(solution: Solution, chain: list[_Prefix], correct: bool, labeling: Labeling) -> Solution:
    def per_step(values: list[Any], last: Any) -> list[Any]:
        return [*values, last] if solution.steps else []

    row = solution.row() | {
        "correct": correct,
        "labels": per_step([hard_estimate(prefix.hits) for prefix in chain], correct),
        "hits": per_step([prefix.hits for prefix in chain], 0),
        "rollouts": per_step([prefix.rollouts for prefix in chain], 0),
        "sources": per_step(["full" if prefix.rollouts == labeling.n else "early" for prefix in chain], "graded"),
        "n_rollouts": labeling.n,
    }
    row.pop("soft_labels", None)  # From an earlier labelling.
    if labeling.strategy == "paper":
        row["soft_labels"] = per_step([soft_estimate(prefix.hits, labeling.n) for prefix in chain], float(correct))
    return Solution(**row)
