"""Writes a child process's output to its log as plain text, with no secrets."""

import io
import re
from collections.abc import Collection
from contextlib import suppress
from typing import IO

from mshep_rl.runtime.credentials import redact

NO_PROGRESS_BARS = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
"""transformers follows the first of these too."""

_COLOUR_OR_MOVE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def copy_as_plain_text(output: IO[bytes], log: IO[bytes], secrets: Collection[str]) -> None:
    """Copies each line as it comes, and closes both files once the output ends. A carriage return ends a line too."""
    with io.TextIOWrapper(output, encoding="utf-8", errors="replace") as lines, log:
        for line in lines:
            plain = _CONTROL.sub(lambda char: repr(char[0])[1:-1], redact(_COLOUR_OR_MOVE.sub("", line), secrets))
            with suppress(OSError):  # On a full disk the output must still be read, or the child would block.
                log.write(plain.encode())
