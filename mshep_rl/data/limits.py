"""How large input may be. Each limit is far above real data, and is checked before the work that it bounds."""

ROW_SIZE = 32 * 2**20
"""Characters in a line of JSON Lines or CSV; bytes in a row of Parquet. A pool holds all its candidates in one row."""
TEXT_SIZE = 2_000_000
"""Characters in one problem, or in one solution."""
STEPS = 10_000
CANDIDATES = 65_536
"""Solutions in one row."""
UNFOLDED = 2_000_000
"""Values in one row's records together: each repeats a pool's shared fields, or the steps above it in a tree."""
JSON_SIZE = 2**30
"""Bytes in a JSON file, which unlike the others is parsed whole."""


def check(size: int, limit: int, what: str, unit: str) -> None:
    if size > limit:
        raise ValueError(f"{what} is past the limit of {limit:,} {unit}")
