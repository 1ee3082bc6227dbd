"""The source `seeds:FIRST-LAST`, for a Gymnasium environment that draws its own problems."""

import re

from mshep_rl.errors import DataError
from mshep_rl.records import ANSWER_AS_GIVEN, ENV_OPTIONS, ENV_SEED, Row

SEEDS = "seeds:"
MOST_SEEDS = 1_000_000


def seeds_in(source: str) -> range:
    """Returns the seeds that a source names.

    >>> seeds_in("seeds:0-99")
    range(0, 100)
    """
    bounds = re.fullmatch(rf"{SEEDS}(\d{{1,18}})-(\d{{1,18}})", source, re.ASCII)
    seeds = range(int(bounds[1]), int(bounds[2]) + 1) if bounds else range(0)
    if not 0 < len(seeds) <= MOST_SEEDS:
        raise DataError(f"{source}: write {SEEDS}FIRST-LAST, as in {SEEDS}0-999, for at most {MOST_SEEDS:,} seeds")
    return seeds


def seed_row(seed: int) -> Row:
    """Returns the record of the problem that an environment draws from this seed."""
    name = f"seed {seed}"
    return {"id": name, "problem": name, "answer": None, ENV_SEED: seed, ENV_OPTIONS: None, ANSWER_AS_GIVEN: True}
