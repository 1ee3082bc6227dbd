"""Step-level beam search: the policy proposes next steps, and a PRM keeps the best."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pydantic import model_validator

from mshep_rl.config import MAX_SAMPLES, Count, SampleCount
from mshep_rl.data.resumable import AddProgress, UnitResult, Work, in_shards
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Completion, Generator, Request, Sampling, seed_for
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.interface import before_stop
from mshep_rl.generation.sampling import shared_fields
from mshep_rl.records import Pooling, Problem, Solution, step_fields
from mshep_rl.scoring.scorer import LoadedScorer
from mshep_rl.scoring.solutions import Scoring
from mshep_rl.shaping.pooling import check_for_ranking, solution_score
from mshep_rl.steps.split import parse_rule, refuse_looking_ahead
from mshep_rl.tasks import Task

_STEP_ENDS = {"paragraph": (("\n\n",), "\n\n"), "marker": (("\nStep ", "\n**Step ", "\n### Step ", "\n步骤"), "\n")}
"""The texts at which a step stops, and the part of them that belongs to the step. Other rules' beams grow by lines."""


class Search(Sampling):
    """The settings of beam search."""

    beams: SampleCount = 4
    """Unfinished solutions kept after each step. One that finishes keeps its place."""
    branches: SampleCount = 4
    """Next steps drawn for each beam."""
    max_steps: Count = 64
    """A solution is cut off after so many steps."""
    pooling: Pooling | None = None
    """How a solution's step scores become one score. None is what the PRM's card says."""

    @model_validator(mode="after")
    def _the_first_step_can_be_drawn(self) -> "Search":
        if self.beams * self.branches > MAX_SAMPLES:
            raise ValueError(f"beams × branches is past the limit of {MAX_SAMPLES:,}")
        return self


def check_searchable(task: Task) -> None:
    """Refuses a task whose solutions cannot be grown one step at a time."""
    if task.environment:
        raise ConfigError(f"beam search cannot play in {task.environment}: use `mshep sample` and `mshep verify`")
    refuse_looking_ahead(task.step_rule, "beam search")


def search_work(generators: Generators, prm: Scoring, problems: Sequence[Problem], search: Search, seed: int) -> Work:
    """Returns the work of searching each problem. Its rows are the beams in which the search ended, the best first."""
    policy = replace(generators.for_workers(), engine=generators.engine.with_gpu_share(0.5))

    @contextmanager
    def load() -> Iterator[tuple[Generator, LoadedScorer]]:
        with policy.loaded() as (generator,), prm.loaded() as scorer:
            yield generator, scorer

    def process(
        models: tuple[Generator, LoadedScorer], own: Iterable[Problem], advance: AddProgress
    ) -> Iterator[UnitResult]:
        for shard in in_shards(own, search.batch_limit()):
            found = beam_search(*models, shard, search, seed)
            advance(len(found))
            yield from map(UnitResult, found)

    results = generators.distribute(load, process, problems, shard_size=search.batch_limit())
    return Work(results, "problems", sizes=[1] * len(problems))


def beam_search(
    generator: Generator, scorer: LoadedScorer, problems: Sequence[Problem], search: Search, seed: int = 0
) -> list[list[Solution]]:
    """Returns the beams in which each problem's search ended, the best first.

    Each has its `step_scores`, and the `generated_tokens` that the whole search of its problem cost.
    """
    task = generator.task
    check_searchable(task)
    stops, step_ending = _STEP_ENDS.get(parse_rule(task.step_rule).base, (("\n",), "\n"))
    one_step = search.model_copy(update={"stop": stops})
    pooling = search.pooling or scorer.card.pooling
    trees = [_Tree(problem, task, search, pooling, step_ending) for problem in problems]
    for depth in range(search.max_steps):
        growing = [(tree, beam) for tree in trees for beam in tree.take_open_beams()]
        if not growing:
            break
        n = search.branches if depth else search.branches * search.beams
        requests = [
            Request(tree.problem.problem, prefix=beam.text, n=n, seed=seed_for(seed, tree.problem.id, beam.text))
            for tree, beam in growing
        ]
        children = []
        for (tree, beam), steps in zip(growing, generator.generate(requests, one_step), strict=True):
            if not steps and not depth:
                raise DataError(f"problem {tree.problem.id} and max_new_tokens together pass the model's context")
            children += [(tree, child) for child in tree.branch(beam, steps)]
        children = list(dict.fromkeys(children))  # Equal ones would take several places in the beam.
        scored = scorer.score([(tree.problem.problem, task.split(child.text)) for tree, child in children])
        for (tree, child), scores in zip(children, scored, strict=True):
            check_for_ranking(scores, pooling)
            tree.beams.append(replace(child, scores=tuple(scores)))
        for tree in trees:
            tree.prune()
    return [tree.solutions() for tree in trees]


@dataclass(frozen=True)
class _Beam:
    """A solution as far as it is written."""

    text: str = ""
    tokens: int = 0
    is_open: bool = True
    """Whether it may get further steps."""
    cut_off: bool = False
    scores: tuple[float, ...] = ()


@dataclass(eq=False)
class _Tree:
    """The state of one problem's search."""

    problem: Problem
    task: Task
    search: Search
    pooling: Pooling
    step_ending: str
    beams: list[_Beam] = field(default_factory=lambda: [_Beam()])
    generated_tokens: int = 0

    def take_open_beams(self) -> list[_Beam]:
        """Removes and returns the beams that go on. Their children will compete with the finished ones."""
        open_beams = [beam for beam in self.beams if beam.is_open]
        self.beams = [beam for beam in self.beams if not beam.is_open]
        return open_beams

    def branch(self, beam: _Beam, steps: Sequence[Completion]) -> list[_Beam]:
        """Returns the beam with each of these next steps. With none, it has filled the context and is cut off."""
        if not steps:
            return [replace(beam, is_open=False, cut_off=True)]
        self.generated_tokens += sum(step.generated_tokens for step in steps)
        return [self._extended(beam, step) for step in steps]

    def prune(self) -> None:
        self.beams = sorted(self.beams, key=self._rank, reverse=True)[: self.search.beams]

    def solutions(self) -> list[Solution]:
        """Returns the beams as graded solutions, the best first. One that is still open counts as cut off."""
        ended = [replace(beam, is_open=False, cut_off=beam.cut_off or beam.is_open) for beam in self.beams]
        return [self._solution(beam) for beam in sorted(ended, key=self._rank, reverse=True)]

    def _extended(self, beam: _Beam, step: Completion) -> _Beam:
        goes_on = step.finish == "stop"
        text = beam.text + step.text + (self.step_ending if goes_on else "")
        tokens = beam.tokens + step.generated_tokens
        before_users_stop = before_stop(text, self.search.stop)  # The user's stop text may span two steps.
        if before_users_stop is not None:
            return _Beam(before_users_stop, tokens, is_open=False, cut_off=False)
        tokens_needed = tokens + 1 if goes_on else tokens
        cut_off = step.cut_off or tokens_needed > self.search.max_new_tokens
        return _Beam(text, tokens, is_open=goes_on and not cut_off, cut_off=cut_off)

    def _rank(self, beam: _Beam) -> tuple[bool, float, float]:
        """Returns a sort key. A beam that ended with no answer never wins, and the newest step breaks a tie."""
        can_win = beam.is_open or self.task.final_answer(beam.text, beam.cut_off) is not None
        if not beam.scores:  # Scores may be negative, so 0 would not be the lowest.
            return can_win, -math.inf, -math.inf
        return can_win, solution_score(beam.scores, self.pooling), solution_score(beam.scores, "last")

    def _solution(self, beam: _Beam) -> Solution:
        task, problem = self.task, self.problem
        return Solution(
            **shared_fields(problem, task),
            **step_fields(task.split(beam.text)),
            correct=task.check(problem, beam.text, beam.cut_off).correct if task.can_check(problem) else None,
            cut_off=beam.cut_off,
            step_scores=list(beam.scores),
            step_pooling=self.pooling,
            generated_tokens=self.generated_tokens,
        )
