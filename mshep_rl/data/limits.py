"""The limits on the size of input. Each is far above real data, and is checked before the work that it bounds."""

ROW_SIZE = 32 * 2**20
"""The characters in a line of JSON Lines or CSV, or the bytes in a row of Parquet. One row may hold a whole pool."""
TEXT_SIZE = 2_000_000
"""The characters in one problem, or in one solution."""
STEPS = 10_000
"""The steps in one solution."""
CANDIDATES = 65_536
"""The solutions in one row."""
UNFOLDED = 2_000_000
"""The values in all of one row's records, each of which repeats a pool's shared fields, or a tree's upper steps."""
JSON_SIZE = 2**30
"""The bytes in a JSON file, which unlike the others is parsed whole."""


def check(size: int, limit: int, what: str, unit: str) -> None:
    """Raises ValueError if `what` has more than `limit` of the `unit`."""
    if size > limit:
        raise ValueError(f"{what} is past the limit of {limit:,} {unit}")


def check_candidates(candidates: int, shared_fields: int) -> None:
    """Refuses a row whose records would be far larger than it is, since each of them has all the shared fields."""
    check(candidates, CANDIDATES, "the row", "candidates")
    check(candidates * shared_fields, UNFOLDED, "the row", "fields, counted once for each candidate")
