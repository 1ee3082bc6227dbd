"""The package's errors, and `Refusals`, which gathers them so that a user hears of every mistake at once.

Every error is a `MshepError`, and also the built-in error that a caller would expect.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mshep_rl.runtime.credentials import redact

logger = logging.getLogger(__name__)


class MshepError(Exception):
    """A failure whose message names its cause and shows no secret. Commands print it with no traceback."""

    def __str__(self) -> str:
        return printable(redact(super().__str__()))


class ConfigError(MshepError, ValueError):
    """A recipe, task, shaping config or flag is wrong."""


class DataError(MshepError, ValueError):
    """A file, or a row of it, cannot be used."""


class RewardError(MshepError, RuntimeError):
    """A score or reward could not be computed. It never becomes 0 instead."""


class UserCodeError(RewardError):
    """A user's function raised an error, or returned something that cannot be used."""


class RunError(MshepError, RuntimeError):
    """A stage, or a process that it started, failed."""


class Unreachable(ConfigError, DataError):
    """The hub did not give a model or a data set: the name is wrong, access is refused, or there is no network."""


class SeveralRefusals(ConfigError, DataError):
    """Checks have found more than one mistake. The message lists them all."""

    def __init__(self, *errors: MshepError) -> None:
        super().__init__(*errors)
        self.errors = errors

    def __str__(self) -> str:
        lines = [f"- {error}" for error in self.errors]
        return "\n".join([f"{len(self.errors)} things must be fixed:", *lines])


class Refusals:
    """The mistakes that checks have found so far. A check adds what it finds and goes on, and `raise_all` comes last.

    The object is true once it holds a mistake. A message that is added twice is kept once.
    """

    def __init__(self, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self._errors: dict[str, MshepError] = {}
        self._warned: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, *reasons: str) -> None:
        """Adds mistakes that are the same on every machine."""
        for reason in reasons:
            self._errors.setdefault(reason, ConfigError(reason))

    def add_for_this_machine(self, *reasons: str) -> None:
        """Adds what this machine lacks. A dry run only warns of it, since another machine may do the training."""
        for reason in reasons:
            if self.dry_run:
                self._warn_once(f"A real run would stop here: {reason}")
            else:
                self.add(reason)

    @contextmanager
    def gathering(self, prefix: str = "") -> Iterator[None]:
        """Catches a `ConfigError` or `DataError` from the block, and adds it with `prefix` before its message.

        A dry run only warns of a hub that did not answer.
        """
        try:
            yield
        except SeveralRefusals as several:
            for error in several.errors:
                self._add_error(error, prefix)
        except (ConfigError, DataError) as error:
            self._add_error(error, prefix)

    def raise_all(self) -> None:
        """Raises one error for all the mistakes, if there are any."""
        errors = list(self._errors.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            raise SeveralRefusals(*errors)

    def _add_error(self, error: MshepError, prefix: str) -> None:
        if self.dry_run and isinstance(error, Unreachable):
            self._warn_once(f"Not checked, and a real run would stop here: {error}")
            return
        prefixed = type(error)(f"{prefix}{error}") if prefix else error
        self._errors.setdefault(str(error), prefixed)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning("%s", warning)


def refuse(reasons: list[str]) -> None:
    """Raises one error for all the reasons, if there are any."""
    refusals = Refusals()
    refusals.add(*reasons)
    refusals.raise_all()


def printable(text: str) -> str:
    """Returns the text with its control characters spelled out, so that a row or a model cannot steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text.strip())
