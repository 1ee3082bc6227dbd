"""Step-level beam search, guided by a PRM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic import model_validator

from mshep_rl.config import MOST_SAMPLES, Count, SampleCount
from mshep_rl.errors import DataError
from mshep_rl.generation import Generator, Request, Sampling, seed_for
from mshep_rl.generation.prompts import before_stop
from mshep_rl.generation.solutions import shared_fields
from mshep_rl.records import Problem, Solution, cut_into
from mshep_rl.shaping.pooling import Pooling, check_for_ranking, solution_score
from mshep_rl.steps.rules import parse_rule, refuse_looking_ahead
from mshep_rl.tasks import Task

Score = Callable[[Sequence[tuple[str, Sequence[str]]]], list[list[float]]]

# Where a step ends under each rule, and what of that text belongs to it. Under a pattern, beams grow line by line.
_STEP_ENDS = {"paragraph": ("\n\n", "\n\n"), "marker": ("\nStep ", "\n")}


class Search(Sampling):
    beams: SampleCount = 4
    """Unfinished solutions kept after each step. One that finishes keeps its place."""
    branches: SampleCount = 4
    """Next steps drawn for each."""
    max_steps: Count = 64
    """A solution is cut off after so many steps."""
    pooling: Pooling | None = None
    """How a solution's step scores become one score. None is what the PRM's card says."""

    @model_validator(mode="after")
    def _the_first_step_can_be_drawn(self) -> "Search":
        if self.beams * self.branches > MOST_SAMPLES:
            raise ValueError(f"beams × branches is past the limit of {MOST_SAMPLES:,}")
        return self

    def under(self, pooling: Pooling) -> "Search":
        """Returns the search under a PRM whose card has this pooling. A pooling that the user has set is kept."""
        return self.model_copy(update={"pooling": self.pooling or pooling})


@dataclass(frozen=True)
class _Beam:
    text: str = ""
    tokens: int = 0
    open: bool = True
    cut_off: bool = False
    scores: tuple[float, ...] = ()


def beam_search(
    generator: Generator, score: Score, problems: Sequence[Problem], search: Search, seed: int = 0
) -> list[Solution]:
    """The best solution for each problem, with its `step_scores` and the `generated_tokens` that its search cost."""
    return [paths[0] for paths in search_paths(generator, score, problems, search, seed)]


def search_paths(
    generator: Generator, score: Score, problems: Sequence[Problem], search: Search, seed: int = 0
) -> list[list[Solution]]:
    """Returns the beams in which each problem's search ended, the best first."""
    task, pooling = generator.task, search.pooling or "min"
    refuse_looking_ahead(task.step_rule, "beam search")
    stop, ending = _STEP_ENDS.get(parse_rule(task.step_rule).base, ("\n", "\n"))
    one_step = search.model_copy(update={"stop": (stop,)})
    beams, spent = [[_Beam()] for _ in problems], [0] * len(problems)
    for depth in range(search.max_steps):
        if not (growing := [(k, beam) for k, own in enumerate(beams) for beam in own if beam.open]):
            break
        n = search.branches * (1 if depth else search.beams)
        requests = [Request(problems[k].problem, b.text, n, seed_for(seed, problems[k].id, b.text)) for k, b in growing]
        children: dict[tuple[int, _Beam], None] = {}
        for (k, beam), completions in zip(growing, generator.generate(requests, one_step), strict=True):
            if not completions and not depth:
                raise DataError(f"problem {problems[k].id} and max_new_tokens together pass the model's context")
            if not completions:
                children[k, replace(beam, open=False, cut_off=True)] = None
            for step in completions:
                spent[k] += step.generated_tokens
                goes_on, tokens = step.finish == "stop", beam.tokens + step.generated_tokens
                cut_off = step.cut_off or tokens + goes_on > search.max_new_tokens
                text = beam.text + step.text + (ending if goes_on else "")
                if (kept := before_stop(text, search.stop)) is not None:  # The user's stop text may span two steps.
                    text, goes_on, cut_off = kept, False, False
                children[k, _Beam(text, tokens, goes_on and not cut_off, cut_off)] = None
        beams = [[beam for beam in own if not beam.open] for own in beams]
        scored = score([(problems[k].problem, task.split(child.text)) for k, child in children])
        for (k, child), scores in zip(children, scored, strict=True):
            check_for_ranking(scores, pooling)
            beams[k].append(replace(child, scores=tuple(scores)))
        beams = [
            sorted(own, key=lambda beam: _rank(beam, task, pooling), reverse=True)[: search.beams] for own in beams
        ]
    return [_solutions(*row, task, pooling) for row in zip(problems, beams, spent, strict=True)]


def _rank(beam: _Beam, task: Task, pooling: Pooling) -> tuple[bool, float, float]:
    """A beam that ended with no answer never wins. Where the lowest steps are the same one, the newest decides."""
    alive = beam.open or task.final_answer(beam.text, beam.cut_off) is not None
    if not beam.scores:  # Scores may be negative, so 0 would not be the lowest.
        return alive, -math.inf, -math.inf
    return alive, solution_score(beam.scores, pooling), solution_score(beam.scores, "last")


def _solutions(problem: Problem, beams: list[_Beam], spent: int, task: Task, pooling: Pooling) -> list[Solution]:
    ended = [replace(beam, open=False, cut_off=beam.cut_off or beam.open) for beam in beams]
    return [
        Solution(
            **shared_fields(problem, task),
            **cut_into(task.split(beam.text)),
            correct=task.check(problem, beam.text, beam.cut_off).correct if task.can_check(problem) else None,
            cut_off=beam.cut_off,
            step_scores=list(beam.scores),
            step_pooling=pooling,
            generated_tokens=spent,
        )
        for beam in sorted(ended, key=lambda beam: _rank(beam, task, pooling), reverse=True)
    ]
