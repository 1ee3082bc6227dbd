"""One root error. Each child is also the built-in that a caller would expect.

Gathers refusals, so that a user hears of all of them at once.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mshep_rl.runtime.credentials import redact


def printable(text: str) -> str:
    """Returns the text with its control characters spelled out, so that a row or a model cannot steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text.strip())


class MshepError(Exception):
    """A failure whose message names its cause. Commands print it with no traceback."""

    def __str__(self) -> str:
        return printable(redact(super().__str__()))


class ConfigError(MshepError, ValueError):
    """A recipe, task, shaping config or flag is wrong."""


class DataError(MshepError, ValueError):
    """A file, or a row of it, cannot be used."""


class RewardError(MshepError, RuntimeError):
    """A score or reward could not be computed. It never becomes 0 instead."""


class UserCodeError(RewardError):
    """A function of the user's raised an error, or returned something that cannot be used."""


class RunError(MshepError, RuntimeError):
    """A stage, or a process that it started, failed."""


class Unreachable(ConfigError, DataError):
    """The hub did not give a model or a data set: the name is wrong, access is refused, or there is no network."""


logger = logging.getLogger(__name__)


class SeveralRefusals(ConfigError, DataError):
    def __init__(self, *errors: MshepError) -> None:
        super().__init__(*errors)
        self.errors = errors

    def __str__(self) -> str:
        return "\n".join([f"{len(self.errors)} things must be mended:", *(f"- {error}" for error in self.errors)])


class Refusals:
    def __init__(self, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self._errors: dict[str, MshepError] = {}
        self._warned: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, *reasons: str) -> None:
        for reason in reasons:
            self._errors.setdefault(reason, ConfigError(reason))

    def add_for_this_machine(self, *reasons: str) -> None:
        """A dry run only warns of these, since it may be far from the machine that will train."""
        for reason in reasons:
            if self.dry_run:
                self._warn(f"A real run would stop here: {reason}")
            else:
                self.add(reason)

    @contextmanager
    def gathering(self, prefix: str = "") -> Iterator[None]:
        """Keeps what the block refuses, and goes on. A dry run only warns of a hub that did not answer."""
        try:
            yield
        except (ConfigError, DataError) as raised:
            for error in raised.errors if isinstance(raised, SeveralRefusals) else [raised]:
                if self.dry_run and isinstance(error, Unreachable):
                    self._warn(f"Not checked, and a real run would stop here: {error}")
                else:
                    self._errors.setdefault(str(error), type(error)(f"{prefix}{error}") if prefix else error)

    def raise_all(self) -> None:
        errors = list(self._errors.values())
        if errors:
            raise errors[0] if len(errors) == 1 else SeveralRefusals(*errors)

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning("%s", warning)


def refuse(reasons: list[str]) -> None:
    """Raises one error for all the reasons, if there are any."""
    found = Refusals()
    found.add(*reasons)
    found.raise_all()
