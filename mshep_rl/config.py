"""Finds YAML configs by name or path, applies KEY=VALUE overrides, and validates them."""

import copy
import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from mshep_rl.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)


class Config(BaseModel):
    """Settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, values: Any) -> Any:
        """YAML reads `no` and `off` as false, which pydantic would take for 0."""
        for name, field in cls.model_fields.items() if isinstance(values, dict) else ():
            if isinstance(values.get(key := field.alias or name), bool) and field.annotation is not bool:
                raise ValueError(f"{key} cannot be true or false")
        return values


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


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's mapping. `${...}` stays text, since prompts hold LaTeX."""
    try:
        tree = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, UnicodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path} is not valid UTF-8 YAML: {error}") from error
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} must hold keys and values, not a list")
    return {str(key): value for key, value in tree.items()}


def override(tree: dict[str, Any], *settings: str) -> dict[str, Any]:
    """A copy with each `a.b=value` applied. The value is YAML, and replaces all that the key held."""
    tree = copy.deepcopy(tree)
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise ConfigError(f"{setting}: a setting has the form KEY=VALUE")
        try:
            parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]))
        except (yaml.YAMLError, OmegaConfBaseException) as error:
            raise ConfigError(f"{setting}: the value is not valid YAML, so put it in quotes") from error
        assign(tree, key, parsed["value"])
    return tree


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key."""
    *parents, leaf = key.split(".")
    for parent in parents:
        if tree.get(parent) is None:
            tree[parent] = {}
        tree = tree[parent]
        if not isinstance(tree, dict):
            raise ConfigError(f"{key}: {parent} has no keys, so set it whole")
    tree[leaf] = value


def validate(kind: type[Model], values: Any, source: object) -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{source}: {explain(error, kind)}") from None


def load(kind: type[Model], name: str, folder: str, overrides: Sequence[str] = ()) -> Model:
    return validate(kind, override(read_yaml(find(name, folder)), *overrides), name)


def save(settings: BaseModel, path: Path) -> None:
    """Writes YAML that `read_yaml` reads back the same: OmegaConf quotes text such as "1e-4" for its own loader."""
    partial = path.with_name(f".{path.name}.partial")
    OmegaConf.save(OmegaConf.create(settings.model_dump(mode="json", by_alias=True)), partial)
    partial.replace(path)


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
