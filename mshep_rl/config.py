"""Finds YAML configs by name or path, applies KEY=VALUE overrides, and validates them."""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from mshep_rl.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)
Rewrite = Callable[[dict[str, Any]], dict[str, Any]]


class Config(BaseModel):
    """Settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, values: Any) -> Any:
        """pydantic would take false for 0."""
        for name, field in cls.model_fields.items() if isinstance(values, dict) else ():
            if isinstance(values.get(key := field.alias or name), bool) and field.annotation is not bool:
                raise ValueError(f"{key} cannot be true or false")
        return values


def added_key(default: Any) -> Any:
    """Declares a key that format version 1 lacked. At its default it is left out of every dump.

    Fingerprints and journals are made from those dumps, so work that was saved without the key still counts as done.
    """
    return Field(default, exclude_if=lambda value: value == default)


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


def _yaml() -> YAML:
    """YAML 1.2, in which 1e-4 is a number and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = 120
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        tree = _yaml().load(path)
    except (OSError, TypeError, ValueError, YAMLError) as error:
        raise ConfigError(f"{path} is not valid YAML: {str(error).partition('To suppress')[0].strip()}") from error
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} must hold keys and values")
    return {str(key): value for key, value in tree.items()}


def read_extending(
    name: str, folder: str, expand: Rewrite = dict, prepare: Rewrite = dict, chain: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """A config over the one that it `extends`: a file beside it, or a name.

    At each level, `prepare` is applied to the file's own keys, and `expand` to what they make with the base's.
    """
    if (path := find(name, folder).resolve()) in chain:
        raise ConfigError(f"{path} extends itself")
    own = prepare(read_yaml(path))
    if (base := own.pop("extends", None)) is None:
        return expand(own)
    base = beside if (beside := path.parent / str(base)).is_file() else base
    return expand(_merge(read_extending(str(base), folder, expand, prepare, (*chain, path)), own))


def override(tree: dict[str, Any], *settings: str) -> dict[str, Any]:
    """A copy with each `a.b=value` applied. The value is YAML, and replaces all that the key held."""
    tree = _unshared(tree)
    for setting in settings:
        key, _, value = setting.partition("=")
        if not (key and value):
            raise ConfigError(f"{setting}: a setting has the form KEY=VALUE; for no value, write null")
        try:
            parsed = _yaml().load(value)
        except (TypeError, ValueError, YAMLError) as error:
            raise ConfigError(f"{setting}: the value is not valid YAML, so put it in quotes") from error
        assign(tree, key, parsed)
    return tree


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key. Any other value, and an empty mapping, replaces the base's."""
    if not (isinstance(base, dict) and isinstance(changes, dict) and changes):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _unshared(value: Any) -> Any:
    """Unlike a deep copy, this parts the mappings that a YAML anchor shares, so an override changes only one."""
    return {key: _unshared(inner) for key, inner in value.items()} if isinstance(value, dict) else value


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


def load(kind: type[Model], name: str, folder: str) -> Model:
    return validate(kind, read_yaml(find(name, folder)), name)


def save(settings: BaseModel, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    _yaml().dump(settings.model_dump(mode="json", by_alias=True), partial)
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


def changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Names each key that differs. Empty if none does."""
    before, now = flatten(before), flatten(now)
    changed = (key for key in before | now if before.get(key) != now.get(key))
    return "; ".join(f"{key} was {before.get(key)}, and is {now.get(key)}" for key in changed)


def _keys(kind: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in kind.model_fields.items():
        keys.append(field.alias or name)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _keys(inner)]
    return keys
