"""The base class of all settings, and their validation, with one line that names each wrong key."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Annotated, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mshep_rl.config.keys import RawConfig, flatten
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import credentials

SomeConfig = TypeVar("SomeConfig", bound=BaseModel)

# Each limit is far above any real use. Past it, a slip of the keyboard would fill the memory before any error came.
MAX_SAMPLES = 65_536
MAX_PROCESSES = 4096
Count = Annotated[int, Field(gt=0, le=1_000_000)]
"""A number of rows in a batch, of tokens, of steps in a solution, or of iterations."""
SampleCount = Annotated[int, Field(gt=0, le=MAX_SAMPLES)]
"""A number of completions of one prompt."""
ProcessCount = Annotated[int, Field(gt=0, le=MAX_PROCESSES)]
"""A number of processes, threads or GPUs."""


class Config(BaseModel):
    """Frozen settings that refuse unknown keys, NaN and infinity, and print no secret."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=(), hide_input_in_errors=True
    )

    @property
    def identity(self) -> RawConfig:
        """The settings that a result depends on. The others may change in the middle of a run."""
        return self.model_dump(by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, values: object) -> object:
        """Refuses true and false for a key that is no boolean, since pydantic would take them for 1 and 0."""
        if not isinstance(values, dict):
            return values
        for name, field in cls.model_fields.items():
            key = field.alias or name
            if isinstance(values.get(key), bool) and bool not in _types_in(field.annotation):
                raise ValueError(f"{key} cannot be true or false")
        return values

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Hides the secrets, since OpenRLHF prints the settings that it is given, and so does a notebook."""
        for name, value in super().__repr_args__():
            yield name, value if isinstance(value, tuple) else credentials.hidden(value, name or "")


def validate(kind: type[SomeConfig], values: object, source: object) -> SomeConfig:
    """Returns the values as settings of this kind, or raises a `ConfigError` whose message starts with `source`."""
    credentials.remember(values)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{source}: {explain(error, kind)}") from None


def explain(error: ValidationError, kind: type[BaseModel]) -> str:
    """Returns one line that names each wrong key, and suggests the right spelling of an unknown one."""
    lines = []
    for detail in error.errors():
        key = ".".join(map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            unknown_keys = flatten({key: detail["input"]}) or [key]
            lines += [f"unknown key {unknown}{suggest(unknown, _dotted_keys(kind))}" for unknown in unknown_keys]
        else:
            message = detail["msg"].removeprefix("Value error, ")
            lines.append(f"{key}: {message}" if key else message)
    return "; ".join(lines)


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns " (did you mean X?)" if a known word is close to this one, and otherwise an empty text."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)
    return f" (did you mean {close[0]}?)" if close else ""


def _dotted_keys(kind: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in kind.model_fields.items():
        keys.append(field.alias or name)
        for inner in _types_in(field.annotation):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _dotted_keys(inner)]
    return keys


def _types_in(annotation: object) -> tuple[object, ...]:
    """Returns an annotation and its arguments, such as the members of a union."""
    return annotation, *get_args(annotation)
