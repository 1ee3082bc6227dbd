"""Training examples that one rank on each machine makes, and that all its ranks then read from one temporary file."""

import gc
import hashlib
import mmap
import os
import pickle
import socket
import tempfile
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Generic, TypeVar

from mshep_rl.runtime import progress
from mshep_rl.runtime.files import naming_a_full_disk
from mshep_rl.runtime.processes import ranks

if TYPE_CHECKING:
    from torch.distributed import Store

Example = TypeVar("Example")
Row = TypeVar("Row")

ROWS_AT_ONCE = 2048
"""The rows that the tokenizer is given in one call, which it shares among all cores."""
_ROWS_BETWEEN_REPORTS = 10 * ROWS_AT_ONCE
_OFFSET_BYTES = 8
_LONGEST_WAIT = timedelta(days=1)
_sets_made = count()


class Examples(Generic[Example]):
    """The examples in a file, which is mapped, so that one copy of it is in memory however many ranks read it.

    The file holds each example's pickle, then a pickled index with the digest, then the offset of that index.
    """

    digest: str
    """The digest by which a checkpoint knows the examples that it was trained on."""
    _starts: Sequence[int]

    def __init__(self, file: IO[bytes]) -> None:
        self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        index_start = int.from_bytes(self._bytes[-_OFFSET_BYTES:], "big")
        self._starts, self.digest = pickle.loads(self._bytes[index_start:-_OFFSET_BYTES])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Example:
        example: Example = pickle.loads(self._bytes[self._starts[index] : self._starts[index + 1]])
        return example

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))


@contextmanager
def shared_examples(make: Callable[[], Iterable[Example]]) -> Iterator[Examples[Example]]:
    """Calls `make` only in each machine's first rank. Every rank must enter the block, and train inside it."""
    key = f"mshep/examples/{next(_sets_made)}/{os.environ.get('GROUP_RANK')}/{socket.gethostname()}"
    if ranks() > 1 and int(os.environ.get("LOCAL_RANK", 0)):
        with open(_torchrun_store().get(key).decode(), "rb") as theirs:  # noqa: PTH123
            yield Examples(theirs)
        return
    store = _torchrun_store() if ranks() > 1 else None
    with tempfile.TemporaryFile() as file:  # It has no name, so it is gone however this process ends.
        with naming_a_full_disk(Path(tempfile.gettempdir())), _no_garbage_collection():
            _write(make(), file)
        if store:
            store.set(key, f"/proc/{os.getpid()}/fd/{file.fileno()}")
        yield Examples(file)


def in_chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Yields the rows in parts for the tokenizer, and reports the progress."""
    advance = progress.counter("examples prepared", len(rows))
    for start in range(0, len(rows), ROWS_AT_ONCE):
        chunk = rows[start : start + ROWS_AT_ONCE]
        yield chunk
        advance(len(chunk))


def one_ahead(work: Callable[[Row], Example], parts: Iterable[Row]) -> Iterator[Example]:
    """Maps `work` over the parts. It works on the next part in a thread, while the caller uses the last result."""
    with ThreadPoolExecutor(1) as thread:
        pending: deque[Future[Example]] = deque()
        for part in parts:
            pending.append(thread.submit(work, part))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (last.result() for last in pending)


def read_all(rows: Iterable[Row]) -> list[Row]:
    """Returns the rows as a list, and reports the progress of reading many."""
    found: list[Row] = []
    left = iter(rows)
    while chunk := list(islice(left, _ROWS_BETWEEN_REPORTS)):
        found += chunk
        if len(chunk) == _ROWS_BETWEEN_REPORTS:
            progress.report(f"{len(found):,} rows read", 0, 1)
    return found


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Turns off Python's collector, which would search the rows for cycles again and again as they pile up."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _write(examples: Iterable[object], file: IO[bytes]) -> None:
    starts, digest = array("q", [0]), hashlib.sha256()
    for example in examples:
        digest.update(repr(example).encode())
        starts.append(starts[-1] + file.write(pickle.dumps(example)))
    file.write(pickle.dumps((starts, digest.hexdigest()[:16])))
    file.write(starts[-1].to_bytes(_OFFSET_BYTES, "big"))
    file.flush()


@cache
def _torchrun_store() -> "Store":
    """Returns torchrun's key-value store. The ranks have no process group until Trainer makes one."""
    import torch.distributed as dist

    store, _, _ = next(dist.rendezvous("env://", timeout=_LONGEST_WAIT))
    return dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
