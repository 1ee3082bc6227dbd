"""The strategies of Monte-Carlo labelling, which choose the prefixes of one problem to complete, and label by them.

`ProblemState` holds the problem's tree of prefixes. `Paper`, `Exact`, `Fast` and `Adaptive` are its subclasses.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from mshep_rl.config import MAX_SAMPLES, Config, SampleCount
from mshep_rl.errors import DataError
from mshep_rl.generation import Completion, Request, seed_for
from mshep_rl.generation.sampling import shared_fields
from mshep_rl.labeling.interface import CommonSettings
from mshep_rl.labeling.ledger import Ledger, paper_completions
from mshep_rl.records import LABEL_FIELDS, LabelSource, Solution, step_fields
from mshep_rl.tasks import Task

_SEARCHING = ("fast", "adaptive")
"""The strategies that search for a solution's first bad step, and take a right solution for good."""


class AdaptiveSettings(Config):
    error_rate: float = Field(0.2, gt=0, lt=1)
    """A prefix is called bad after so many misses that a good one would have had them with at most this chance."""
    skip_unsolved: bool = True
    """Leave out a problem that N tries have not solved. Its solutions count, and the completer makes the rest."""
    draws: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] = 0
    """Completions of the bare problem that give its solve rate. With 0, the solutions at hand give it."""
    keep_rollouts: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] = 4
    """Up to so many of a problem's completions become further labelled solutions, as in OmegaPRM."""
    guided: bool = False
    """Probe first at the step that the solution's own `step_scores` put lowest, if that is under 0.5."""


class MonteCarloSettings(CommonSettings):
    """The keys that say which completions are drawn."""

    n: SampleCount = 8
    """The most completions of each prefix. This is the paper's N."""
    strategy: Literal["paper", "exact", "fast", "adaptive"] = "adaptive"
    """Which prefixes are completed, and how often. Only `paper` gives soft labels."""
    share: bool | None = None
    """Whether a problem's solutions pool what is known of equal prefixes. None is yes for `fast` and `adaptive`."""
    check_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Under `fast` and `adaptive`: the share of the right solutions whose steps are tested, as `exact` would."""
    adaptive: AdaptiveSettings = AdaptiveSettings()
    """The settings of the strategy `adaptive`."""

    @model_validator(mode="after")
    def _check_share_needs_a_search(self) -> "MonteCarloSettings":
        if self.check_share and self.strategy not in _SEARCHING:
            raise ValueError(f"check_share is for fast and adaptive: strategy={self.strategy} tests every solution")
        return self

    @property
    def shares_prefixes(self) -> bool:
        """Whether solutions pool their equal prefixes. Under `paper` they never do."""
        if self.share is None:
            return self.strategy in _SEARCHING
        return self.share and self.strategy != "paper"

    @property
    def needs_scores(self) -> bool:
        """Whether each solution must come with its `step_scores`."""
        return self.strategy == "adaptive" and self.adaptive.guided

    @property
    def keys_that_drop_unsolved(self) -> list[str]:
        """The dotted keys that must all be false for a problem that is never solved to be kept."""
        return ["drop_unsolved", "adaptive.skip_unsolved"] if self.strategy == "adaptive" else ["drop_unsolved"]


def hard_estimate(hits: int) -> bool:
    """Returns the paper's HE, which says whether some completion reached the gold answer."""
    return hits > 0


def soft_estimate(hits: int, n: int) -> float:
    """Returns the paper's SE, which is the share of the completions that reached the gold answer."""
    return hits / n


@dataclass(eq=False)
class Prefix:
    """A node of the problem's tree: the first steps of a solution, and what is known of them."""

    parent: "Prefix | None" = None
    text: str = ""
    length: int = 0
    """The number of its steps."""
    rollouts: int = 0
    hits: int = 0
    """The number of its `rollouts` that reached the gold answer."""
    witnessed: bool = False
    """Whether a solution or a completion that reached the gold answer passed through it."""
    too_long: bool = False
    """Whether it leaves the completer too little room."""
    misses_needed: int | None = None
    """How many misses prove it bad. None is the paper's N."""
    score: float | None = None
    """A scorer's opinion of its last step, if that guides the search."""
    children: "dict[str, Prefix]" = field(default_factory=dict)

    def draws_left(self, n: int) -> int:
        """Returns how many more misses would prove it bad."""
        return max((self.misses_needed or n) - self.rollouts, 0)

    def grow(self, steps: Iterable[str]) -> "list[Prefix]":
        """Returns the prefixes that the steps make from here. Those that exist already are shared."""
        chain = []
        last = self
        for step in steps:
            if step not in last.children:
                last.children[step] = Prefix(parent=last, text=last.text + step, length=last.length + 1)
            last = last.children[step]
            chain.append(last)
        return chain

    def witness(self, steps: Iterable[str] = ()) -> None:
        """Marks every known prefix of a right solution that goes on from here by `steps`."""
        prefix = self
        for step in steps:
            if step not in prefix.children:
                break
            prefix = prefix.children[step]
        while prefix.parent and not prefix.witnessed:
            prefix.witnessed = True
            prefix = prefix.parent


Chain = list[Prefix]
"""A solution's prefixes, one for each step but the last."""
Wanted = dict[Prefix, int]
"""The number of completions to draw from each of some prefixes."""


@dataclass
class Row:
    """A solution, and its place in the tree."""

    number: int
    solution: Solution
    correct: bool
    chain: Chain
    checked: bool = False
    """Whether it is a right solution that a search tests under `check_share`, and does not take for good."""

    @property
    def too_long(self) -> bool:
        return any(prefix.too_long for prefix in self.chain)


class ProblemState:
    """What is known so far about the prefixes of one problem's solutions. A strategy defines `wanted`."""

    gives_soft_labels: ClassVar[bool] = False

    def __init__(self, solutions: Sequence[Solution], task: Task, settings: MonteCarloSettings, seed: int) -> None:
        self.ledger = Ledger.of(solutions)
        self.ledger.paper_completions = paper_completions(solutions, settings.n)
        self._task = task
        self._settings = settings
        self._seed = seed
        self._rows: list[Row] = []
        self._first_row: dict[Prefix, Row] = {}
        """For each prefix, the first solution that has it. Its completions take their problem and seed from that."""
        self._shared_roots: defaultdict[str | None, Prefix] = defaultdict(Prefix)
        """The root of the tree that solutions share, by their gold answer."""
        for solution in solutions:
            verdict = task.check_solution(solution)
            self.ledger.grader_timeouts += verdict.reason == "timeout"
            self._add(solution, verdict.correct)

    def wanted(self) -> Wanted:
        """Returns the completions to draw next, which are none once every label is known."""
        raise NotImplementedError

    def requests(self) -> dict[Prefix, Request]:
        return {prefix: self._request(prefix, count) for prefix, count in self.wanted().items()}

    def completions_left(self) -> float:
        """Estimates the completions that are still needed, as if each prefix that is wanted now had only misses."""
        return sum(prefix.draws_left(self._settings.n) for prefix in self.wanted())

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        """Grades a prefix's completions. A generator gives none for a prefix that is too long."""
        prefix.too_long = not completions
        for completion in completions:
            self.ledger.count_completion(completion)
            self.ledger.cut_off_completions += completion.cut_off
            self._learn(prefix, completion, self._is_right(prefix, completion))

    def finish(self) -> list[Solution]:
        """Returns the solutions with their labels, in order, and completes the ledger."""
        labelled = [self._labelled(row) for row in self._rows]
        for row, solution in zip(self._rows, labelled, strict=True):
            self.ledger.too_long_solutions += solution.too_long
            self.ledger.inferred_labels += (solution.sources or []).count("inferred")
            if row.checked and solution.labels:
                self.ledger.checked_solutions += 1
                self.ledger.faulty_solutions += not all(solution.labels)
        return self.ledger.count_if_unsolved(labelled, self._settings.drop_unsolved)

    def _is_right(self, prefix: Prefix, completion: Completion) -> bool:
        if completion.episode:
            return completion.episode.succeeded
        verdict = self._task.check(self._first_row[prefix].solution, prefix.text + completion.text, completion.cut_off)
        self.ledger.grader_timeouts += verdict.reason == "timeout"
        return verdict.correct

    def _add(self, solution: Solution, correct: bool) -> None:
        row = self._new_row(solution, correct)
        self._rows.append(row)
        for prefix in row.chain:
            self._first_row.setdefault(prefix, row)

    def _new_row(self, solution: Solution, correct: bool) -> Row:
        root = self._shared_roots[solution.answer] if self._settings.shares_prefixes else Prefix()
        return Row(len(self._rows), solution, correct, chain=root.grow(self._steps_to_continue(solution)))

    def _steps_to_continue(self, solution: Solution) -> list[str]:
        """Returns all steps but the last, each ending as the completer would have ended it."""
        if solution.joined_as_is or solution.is_episode:
            return solution.steps[:-1]
        return [self._task.continuable(step) for step in solution.steps[:-1]]

    def _chains(self, checked: bool = False) -> list[Chain]:
        """Returns the chains that can be labelled, either of the checked solutions or of the others."""
        return [row.chain for row in self._rows if row.checked == checked and not row.too_long]

    def _request(self, prefix: Prefix, count: int) -> Request:
        row = self._first_row[prefix]
        seed = seed_for(self._seed, row.solution.id, row.number, len(prefix.text), prefix.rollouts)
        if not row.solution.is_episode:
            return Request(row.solution.problem, prefix.text, count, seed)
        episode = row.solution.episode
        so_far = episode._replace(turns=episode.turns[: prefix.length])
        return Request(row.solution.problem, n=count, seed=seed, row=row.solution, replay=so_far)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        prefix.rollouts += 1
        prefix.hits += correct

    def _labelled(self, row: Row) -> Solution:
        fields = {key: value for key, value in row.solution.row().items() if key not in LABEL_FIELDS}
        fields["correct"] = row.correct
        if row.too_long:
            return Solution(**fields, too_long=True)

        n = self._settings.n
        labels = [hard_estimate(prefix.hits) or prefix.witnessed for prefix in row.chain]
        soft_labels = [soft_estimate(prefix.hits, n) for prefix in row.chain]
        hits = [prefix.hits for prefix in row.chain]
        rollouts = [prefix.rollouts for prefix in row.chain]
        sources = [_source_of(prefix, n) for prefix in row.chain]
        if row.solution.steps:  # The last step is labelled by its own answer.
            labels.append(row.correct)
            soft_labels.append(float(row.correct))
            hits.append(0)
            rollouts.append(0)
            sources.append("graded")
        if self.gives_soft_labels:
            fields["soft_labels"] = soft_labels
        return Solution(**fields, labels=labels, hits=hits, rollouts=rollouts, sources=sources, n_rollouts=n)


def _source_of(prefix: Prefix, n: int) -> LabelSource:
    if not prefix.hits and (prefix.witnessed or prefix.draws_left(n)):
        return "inferred"
    return "full" if prefix.rollouts == n else "early"


class Paper(ProblemState):
    """Draws N completions of every prefix."""

    gives_soft_labels = True

    def wanted(self) -> Wanted:
        return {prefix: self._settings.n for chain in self._chains() for prefix in chain if not prefix.rollouts}


class Exact(ProblemState):
    """Completes every prefix until its first hit, since further completions could not change its hard label."""

    def wanted(self) -> Wanted:
        return _until_the_first_hit(self._chains(), self._settings.n)


class Fast(ProblemState):
    """Searches each wrong solution for its first bad step.

    This assumes that a solution never recovers. If a prefix reached the right answer, the earlier steps are good.
    If a prefix is bad, so are the later steps. The right solutions that `check_share` picks are tested as in `Exact`.
    """

    def wanted(self) -> Wanted:
        n = self._settings.n
        probes = [_next_probe(chain, n) for chain in self._chains()]
        searching = {probe: 1 for probe in probes if probe}
        return searching | _until_the_first_hit(self._chains(checked=True), n)

    def completions_left(self) -> float:
        """Adds the later probes. Each search goes on by halves, and about half of its probes have only misses."""
        n = self._settings.n
        searches = {tuple(chain[_undecided(chain, n)]) for chain in self._chains()}
        later = sum(prefixes[-1].draws_left(n) / 2 * math.log2(len(prefixes)) for prefixes in searches if prefixes)
        return super().completions_left() + later

    def _new_row(self, solution: Solution, correct: bool) -> Row:
        row = super()._new_row(solution, correct)
        if correct and row.chain:
            rng = random.Random(seed_for(self._seed, solution.id, row.number))
            row.checked = rng.random() < self._settings.check_share
            if row.checked:  # It gets prefixes of its own, so that it marks no other solution's as good.
                row.chain = Prefix().grow(self._steps_to_continue(solution))
            else:
                row.chain[-1].witness()
        return row

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        super()._learn(prefix, completion, correct)
        if correct and not self._first_row[prefix].checked:
            if completion.episode:
                steps = [turn.action for turn in completion.episode.turns[prefix.length :]]
            else:
                steps = self._task.split(completion.text)
            prefix.witness(steps[:-1])


def _until_the_first_hit(chains: Sequence[Chain], n: int) -> Wanted:
    return {prefix: 1 for chain in chains for prefix in chain if not prefix.hits and prefix.rollouts < n}


def _undecided(chain: Chain, n: int) -> slice:
    """Returns the part of a chain that lies after its last good prefix and before its first bad one."""
    good = sum(prefix.witnessed for prefix in chain)
    first_bad = next((k for k in range(good, len(chain)) if not chain[k].draws_left(n)), len(chain))
    return slice(good, first_bad)


def _next_probe(chain: Chain, n: int) -> Prefix | None:
    """Returns the prefix that a solution's search completes next, or None once the first bad step is known."""
    part = _undecided(chain, n)
    undecided = chain[part]
    if not undecided:
        return None
    for prefix in undecided:
        if prefix.rollouts:
            return prefix

    with_the_first_bad = chain[part.start : part.stop + 1]
    suspects = [prefix for prefix in with_the_first_bad if prefix.score is not None and prefix.score < 0.5]
    if suspects:
        likeliest = min(suspects, key=lambda prefix: prefix.score or 0.0)
        # If that one is known to be bad already, it remains to show that the prefix before it is good.
        return likeliest if likeliest in undecided else undecided[-1]

    # A solution that leaves a path known to work has most likely gone wrong just there.
    if part.start and any(sibling.witnessed for sibling in chain[part.start - 1].children.values()):
        return undecided[0]
    return undecided[bisection_index(len(undecided))]


def bisection_index(count: int) -> int:
    """Returns a place left of the middle, since a good prefix shows itself in a few completions and a bad one in N."""
    return count // 3


class Adaptive(Fast):
    """Finds the problem's solve rate, and then searches as `Fast` does, with fewer misses to prove a prefix bad.

    It may leave out a problem that is never solved, and keep some completions as further solutions.
    """

    def __init__(self, solutions: Sequence[Solution], task: Task, settings: MonteCarloSettings, seed: int) -> None:
        super().__init__(solutions, task, settings, seed)
        self._adaptive = settings.adaptive
        self._given_rows = len(solutions)
        self._planned_rows = 0
        self._texts = {_content(solution) for solution in solutions}
        self._bare = Prefix()
        """The problem with no step. Its hits and rollouts give the solve rate."""
        if self._rows:
            self._first_row[self._bare] = self._rows[0]
        self._must_draw = bool(self._adaptive.draws) and not all(row.correct for row in self._rows)
        if not self._must_draw:
            self._bare.hits = sum(row.solution.copies for row in self._rows if row.correct)
            self._bare.rollouts = sum(row.solution.copies for row in self._rows)
        if self._adaptive.guided:
            self._take_scores()

    def requests(self) -> dict[Prefix, Request]:
        """Asks for completions of the bare problem until its solve rate is known, and only then for the searches."""
        if self._must_draw:
            return {self._bare: self._request(self._bare, self._adaptive.draws)}
        if self._is_unsolved:
            return {self._bare: self._request(self._bare, 1)} if self._tries_left else {}
        self._plan()
        return super().requests()

    def completions_left(self) -> float:
        """Adds the draws and tries of the bare problem to the searches that may follow them."""
        bare_draws = self._adaptive.draws if self._must_draw else self._tries_left
        return bare_draws + super().completions_left()

    def record(self, prefix: Prefix, completions: Sequence[Completion]) -> None:
        self._must_draw = False
        super().record(prefix, completions)

    def finish(self) -> list[Solution]:
        if self._is_unsolved:
            self.ledger.unsolved_problems = int(self._given_rows > 0)
            self.ledger.dropped_solutions = self._given_rows
            return []
        kept = self._rows[self._given_rows :]
        self.ledger.kept_rollouts = len(kept)
        self.ledger.solutions += len(kept)
        self.ledger.steps += sum(len(row.solution.steps) for row in kept)
        return super().finish()

    @property
    def _is_unsolved(self) -> bool:
        """Whether `skip_unsolved` would leave the problem out now. One that is too long is kept, and marked as that."""
        return self._adaptive.skip_unsolved and not self._bare.hits and not self._bare.too_long

    @property
    def _tries_left(self) -> int:
        """How often the completer may still try an unsolved problem.

        Without these tries, a file with one solution to each problem would lose all its wrong ones.
        """
        if self._adaptive.draws or not self._is_unsolved or not self._rows:
            return 0
        return max(self._settings.n - self._bare.rollouts, 0)

    def _take_scores(self) -> None:
        for row in self._rows:
            if row.solution.step_scores is None:
                raise DataError(
                    f"adaptive.guided needs `step_scores`, which problem {row.solution.id} lacks: run `mshep score`"
                )
            for prefix, score in zip(row.chain, row.solution.step_scores, strict=False):
                prefix.score = score

    def _plan(self) -> None:
        """Sets the misses that prove each new prefix bad. A shared one gets those of its longest solution."""
        right = self._bare.hits
        wrong = self._bare.rollouts - right
        for row in self._rows[self._planned_rows :]:
            if row.checked:
                continue
            for steps, prefix in enumerate(row.chain, 1):
                share_left = 1 - steps / len(row.solution.steps)
                misses = misses_needed(right, wrong, share_left, self._adaptive.error_rate, self._settings.n)
                if not prefix.rollouts:
                    prefix.misses_needed = max(misses, prefix.misses_needed or 0)
        self._planned_rows = len(self._rows)

    def _learn(self, prefix: Prefix, completion: Completion, correct: bool) -> None:
        """Also keeps the completion as a further solution, if it is whole and new and there is room for it."""
        super()._learn(prefix, completion, correct)
        has_room = len(self._rows) - self._given_rows < self._adaptive.keep_rollouts
        is_a_failed_try = self._is_unsolved and not self._adaptive.draws
        if not has_room or is_a_failed_try or completion.cut_off:
            return
        if completion.episode:
            own = completion.episode.fields()
        else:
            own = step_fields(self._task.split(prefix.text + completion.text))
        solution = Solution(**shared_fields(self._first_row[prefix].solution, self._task), **own, from_rollout=True)
        if _content(solution) not in self._texts:
            self._texts.add(_content(solution))
            self._add(solution, correct)


def _content(solution: Solution) -> object:
    """Returns a key that is equal for equal solutions."""
    return solution.episode if solution.is_episode else solution.text.strip()


@lru_cache(2**16)
def misses_needed(right: int, wrong: int, share_left: float, error_rate: float, n: int) -> int:
    """Returns the fewest misses in a row, up to `n`, that a good prefix has with a chance of at most `error_rate`.

    The solve rate p has a uniform prior, and has given so many `right` and `wrong` solutions. Errors are taken to be
    spread evenly over the steps, so a good prefix with `share_left` of them to go has the value p ** share_left.
    """
    rates = (np.arange(1000) + 0.5) / 1000
    log_posterior = right * np.log(rates) + wrong * np.log1p(-rates)
    posterior = np.exp(log_posterior - log_posterior.max())
    chance_of_a_miss = 1 - rates**share_left
    for count in range(1, n):
        if np.average(chance_of_a_miss**count, weights=posterior) <= error_rate:
            return count
    return n


STRATEGIES: dict[str, type[ProblemState]] = {"paper": Paper, "exact": Exact, "fast": Fast, "adaptive": Adaptive}
