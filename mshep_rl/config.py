"""Finds YAML configs by name or path, applies KEY=VALUE overrides, and validates them."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, ValidationError

from mshep_rl.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)


class Config(BaseModel):
    """Settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


def shipped(folder: str) -> Path:
    """A data folder such as `recipes`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def find(name: str, folder: str) -> Path:
    """The YAML file at the path `name`, or else the one of that name shipped in `folder`."""
    for path in (Path(name).expanduser(), shipped(folder) / f"{name}.yaml"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped(folder).glob("*.yaml")))
    raise ConfigError(f"{name}: no such file, and no such name in {folder}/ (which has {names})")


def read_yaml(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The file's mapping, with `a.b=value` overrides applied. `${...}` stays text, since prompts hold LaTeX."""
    try:
        tree = OmegaConf.load(path)
    except (OSError, UnicodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path} is not valid UTF-8 YAML: {error}") from error
    if not isinstance(tree, DictConfig):
        raise ConfigError(f"{path} must hold keys and values, not a list")
    for override in overrides:
        key, equals, _ = override.partition("=")
        if not (key and equals):
            raise ConfigError(f"{override}: an override has the form KEY=VALUE")
        try:
            tree.merge_with_dotlist([override])
        except (ValueError, TypeError, yaml.YAMLError, OmegaConfBaseException) as error:
            raise ConfigError(f"{override}: {str(error).splitlines()[0]}") from error
    return {str(key): value for key, value in OmegaConf.to_container(tree).items()}  # type: ignore[union-attr]


def validate(kind: type[Model], values: Any, source: object) -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{source}: {explain(error, kind)}") from None


def load(kind: type[Model], name: str, folder: str, overrides: Sequence[str] = ()) -> Model:
    return validate(kind, read_yaml(find(name, folder), overrides), name)


def explain(error: ValidationError, kind: type[BaseModel]) -> str:
    """One line that names each wrong key."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            for leaf in flatten({key: fault["input"]}) or [key]:
                faults.append(f"unknown key {leaf}{suggest(leaf, _keys(kind))}")
        else:
            message = fault["msg"].removeprefix("Value error, ")
            faults.append(f"{key}: {message}" if key else message)
    return "; ".join(faults)


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)
    return f" (did you mean {close[0]}?)" if close else ""


def flatten(tree: dict[str, Any]) -> dict[str, Any]:
    """`{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[key] = value
    return flat


def _keys(kind: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in kind.model_fields.items():
        keys.append(field.alias or name)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _keys(inner)]
    return keys
