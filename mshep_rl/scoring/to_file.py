"""Scores solutions into a file. The file appears only when it is whole, and interrupted work resumes."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from mshep_rl.config import user_code
from mshep_rl.data.appending import appending, can_resume, discard
from mshep_rl.data.digests import model_digest
from mshep_rl.records import Solution
from mshep_rl.runtime import progress
from mshep_rl.runtime.atomic import beside, locked
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import function_name
from mshep_rl.scoring.scorer import OF_A_FUNCTION, LoadedScorer

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 256


def scorer_identity(name: str, scorer: LoadedScorer) -> dict[str, Any]:
    """Returns what a scorer's scores depend on. One behind a URL counts by what is served there."""
    if is_url(name):
        content = scorer.content()
        return {"served": content, "url": name} if content.startswith(OF_A_FUNCTION) else {"served": content}
    card = scorer.card
    identity = card.model_dump(mode="json", exclude={"weights"}) | {"step_pooling": card.pooling}
    if isinstance(card, Card) and card.weights:
        return identity | {"weights": model_digest(card.weights)}
    return identity | {"name": user_code.digest(function_name(name, card.kind))}


def score_to_file(
    scorer: LoadedScorer,
    solutions: Iterable[Solution],
    out: Path,
    identity: dict[str, Any],
    total: int,
    skip_too_long: bool = False,
) -> dict[str, int]:
    """Returns the counts. Unfinished work with another `identity` is dropped."""
    unfinished, rows = beside(out, "partial"), iter(solutions)
    with locked(out):
        if not can_resume(unfinished, identity):
            discard(unfinished)
        counts = Counter(solutions=0, too_long=0)
        try:
            with appending(unfinished, identity) as output:
                counts.update(output.totals)
                if counts["solutions"]:
                    logger.info("%d solutions are scored already.", counts["solutions"])
                    rows = islice(rows, counts["solutions"], None)
                while chunk := list(islice(rows, ROWS_AT_ONCE)):
                    progress.report("solutions", counts["solutions"], total)
                    chunk = scorer.score_solutions(chunk, skip_too_long=skip_too_long)
                    unscored = [
                        row for row in chunk if (row.step_scores if scorer.card.kind == "prm" else row.score) is None
                    ]
                    counts.update(solutions=len(chunk), too_long=len(unscored))
                    output.add(chunk, dict(counts))
        except BaseException:
            if not counts["solutions"]:
                discard(unfinished)
            raise
        progress.report("solutions", total, total)
        unfinished.replace(out)
        discard(unfinished)
        beside(out, "journal").unlink(missing_ok=True)  # It described the file that this one replaces.
    return dict(counts)
