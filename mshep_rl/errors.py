"""One root error. Each child is also the built-in that a caller would expect."""

from mshep_rl.credentials import redact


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
