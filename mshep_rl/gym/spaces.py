"""A space of any text. Gymnasium's own `Text` holds only the characters that it was given."""

import multiprocessing
import re
from collections.abc import Iterator
from typing import Any, TypeGuard

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

_SURROGATE = re.compile("[\ud800-\udfff]")
_SAMPLED_LENGTH = 32


def is_text(value: object) -> TypeGuard[str]:
    """Says whether the value is Unicode text. Half a surrogate pair can stand in a `str`, but no tokenizer takes it."""
    return isinstance(value, str) and not _SURROGATE.search(value)


class UnicodeText(spaces.Text):
    """Holds any text up to a length. Its samples are short, and of letters and digits."""

    def __init__(self, max_length: int) -> None:
        super().__init__(max_length, min_length=0)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: object) -> bool:
        return is_text(x) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is None and probability is None:
            mask = (int(self.np_random.integers(1, min(self.max_length, _SAMPLED_LENGTH) + 1)), None)
        return super().sample(mask, probability)

    def __repr__(self) -> str:
        return f"UnicodeText({self.max_length})"


class _SharedTexts(tuple[str, ...]):
    """A live view of the texts in shared memory. `AsyncVectorEnv` asks for one once, and hands it out or copies it.

    It is a tuple only so that the vector's space holds it.
    """

    def __init__(self, slots: list[tuple[Any, Any]]) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[str]:
        return (buffer[: size.value].decode() for size, buffer in self._slots)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __contains__(self, text: object) -> bool:
        return text in list(self)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        """Makes a copy a plain tuple."""
        return tuple, (list(self),)


@create_shared_memory.register(UnicodeText)
def _create(space: UnicodeText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return [(ctx.RawValue("q"), ctx.RawArray("c", 4 * space.max_length)) for _ in range(n)]


@read_from_shared_memory.register(UnicodeText)
def _read(space: UnicodeText, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(shared_memory)


@write_to_shared_memory.register(UnicodeText)
def _write(space: UnicodeText, index: int, value: Any, shared_memory: Any) -> None:
    size, buffer = shared_memory[index]
    encoded = value.encode()
    buffer[: len(encoded)] = encoded
    size.value = len(encoded)
