"""Scores many solutions: in memory for Python, into a file for `mshep score`, and pool by pool for a stage."""

import hashlib
import logging
import math
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from mshep_rl.config import RawConfig, user_code
from mshep_rl.data import Reading, iter_solutions, local_file
from mshep_rl.data.files import json_line
from mshep_rl.data.resumable import AddProgress, UnitResult, Work, in_shards, run_in_memory, run_to_whole_file
from mshep_rl.data.sources import is_readable_twice
from mshep_rl.generation.workers import distribute
from mshep_rl.models import CpuDtype
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Card, Description, Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import ScorerSource, describe_scorer, function_name, is_function, load_scorer
from mshep_rl.scoring.scorer import FUNCTION_PREFIX, LoadedScorer, for_task
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 256
"""The solutions in a unit of work. An unfinished file counts in these units, so it resumes only under this number."""
POOLED_ROWS_AT_ONCE = 1024
"""About so many solutions are scored together where they come in whole pools."""


@dataclass(frozen=True)
class Scoring:
    """Names a scorer, the task whose solutions it will score, and how a reward model is loaded."""

    source: ScorerSource
    kind: Kind | None = None
    """None is the kind on the scorer's card. A function is then a PRM."""
    task: Task | None = None
    weights: str | None = None
    batch_tokens: int | None = None
    cpu_dtype: CpuDtype = "float32"

    def checked_card(self) -> Description:
        """Returns the scorer's card without loading it, and refuses a scorer of other steps than the task's."""
        card = describe_scorer(self.source, self.kind, self.weights)
        card.check(self.source, card.kind, self.task.step_rule if self.task else None)
        return card

    def reading(self, card: Description, given: Reading | None = None) -> Reading:
        """Returns how to read the solutions. Without a task, they are cut into steps as the scorer's card says."""
        reading = (given or Reading()).for_task(self.task and card.fitted(self.task))
        return replace(reading, split=card.split) if card.step_rule and not self.task else reading

    def load(self) -> LoadedScorer:
        """Loads the scorer as it is, without the task's rule for solutions that pass its context."""
        return load_scorer(
            self.source, self.kind, weights=self.weights, batch_tokens=self.batch_tokens, cpu_dtype=self.cpu_dtype
        )

    @contextmanager
    def loaded(self) -> Iterator[LoadedScorer]:
        """Loads the scorer for the task, and closes it when the block ends. One that came loaded stays open."""
        plain = self.load()
        scorer = for_task(plain, self.task)
        try:
            yield scorer
        finally:
            if plain is not self.source:
                scorer.close()


def score_in_memory(scoring: Scoring, solutions: Iterable[Solution], skip_too_long: bool = False) -> list[Solution]:
    """Returns the solutions with `step_scores` or, from an ORM, with `score`."""
    rows = list(solutions)
    with scoring.loaded() as scorer:
        scored, _ = run_in_memory(_scoring_work(scorer, rows, len(rows), skip_too_long))
    return scored


def score_to_file(
    scoring: Scoring, source: str, reading: Reading, out: Path, skip_too_long: bool = False
) -> dict[str, int]:
    """Scores the solutions in `source`, or resumes that, and counts them. The file `out` appears only when whole."""
    total, input_digest = _survey(source, reading)
    plain = scoring.load()
    with closing(for_task(plain, scoring.task)) as scorer:
        identity = _scorer_identity(str(scoring.source), plain)
        identity |= {"cpu_dtype": scoring.cpu_dtype, "input": input_digest}
        if scoring.task and scoring.task.past_context != "error":
            identity["past_context"] = scoring.task.past_context
        work = _scoring_work(scorer, iter_solutions(source, reading=reading), total, skip_too_long)
        totals = run_to_whole_file(work, out, identity)
    scored, too_long = totals.counts["solutions"], totals.counts["too_long"]
    if too_long:
        logger.warning("%d of %d solutions pass the model's context, and have no score.", too_long, scored)
    return {"solutions": scored, "too_long": too_long}


def pool_scoring_work(scoring: Scoring, pools: Sequence[list[Solution]], workers: int, what: str) -> Work:
    """Returns the work of scoring each problem's candidates. Only a reward model is loaded on several workers."""
    sizes = [len(pool) for pool in pools]
    shard_size = math.ceil(POOLED_ROWS_AT_ONCE / max(sizes))

    def process(scorer: LoadedScorer, own: Iterable[list[Solution]], advance: AddProgress) -> Iterator[UnitResult]:
        for shard in in_shards(own, shard_size):
            scored = scorer.score_solutions([solution for pool in shard for solution in pool])
            advance(len(scored))
            remaining = iter(scored)
            for pool in shard:
                yield UnitResult(list(islice(remaining, len(pool))))

    if is_url(scoring.source) or is_function(scoring.source):
        workers = 1
    return Work(distribute(scoring.loaded, process, pools, shard_size=shard_size, workers=workers), what, sizes)


def _scoring_work(scorer: LoadedScorer, solutions: Iterable[Solution], total: int, skip_too_long: bool) -> Work:
    """Returns the work of scoring solutions as they are read. `total` is their number, or 0 if that is not known."""
    field = "step_scores" if scorer.card.kind == "prm" else "score"

    def results(first: int, advance: AddProgress) -> Generator[UnitResult, None, None]:
        for batch in in_shards(islice(solutions, first * ROWS_AT_ONCE, None), ROWS_AT_ONCE):
            scored = scorer.score_solutions(batch, skip_too_long=skip_too_long)
            advance(len(scored))
            unscored = sum(getattr(solution, field) is None for solution in scored)
            yield UnitResult(scored, {"solutions": len(scored), "too_long": unscored})

    sizes = [min(ROWS_AT_ONCE, total - start) for start in range(0, total, ROWS_AT_ONCE)]
    return Work(results, "solutions", sizes, units="batches")


def _survey(source: str, reading: Reading) -> tuple[int, str]:
    """Returns the number of solutions and a digest of them. It finds a broken row before the scorer's time is spent."""
    path = local_file(source)
    if path and path.exists() and not is_readable_twice(path):
        return 0, uuid.uuid4().hex  # A pipe can be read only once, so its work is never resumed.
    count, digest = 0, hashlib.sha256()
    for solution in iter_solutions(source, reading=reading):
        count += 1
        digest.update(json_line(solution.row()).encode())
    return count, digest.hexdigest()[:16]


def _scorer_identity(name: str, scorer: LoadedScorer) -> RawConfig:
    """Returns what a scorer's scores depend on. One behind a URL counts by what is served there."""
    if is_url(name):
        content = scorer.content()
        return {"served": content, "url": name} if content.startswith(FUNCTION_PREFIX) else {"served": content}
    card = scorer.card
    identity = card.model_dump(mode="json", exclude={"weights", "step_version"}) | {"step_pooling": card.pooling}
    if isinstance(card, Card):
        return identity | {"weights": "+".join(scorer.sources())}
    return identity | {"name": user_code.digest(function_name(name, card.kind))}
