"""Settings: their base class and validation, their YAML files, and their dotted keys such as `sft.lr`."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mshep_rl.config import yaml_text
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import credentials
from mshep_rl.runtime.credentials import Tree
from mshep_rl.runtime.files import atomic_write

RawConfig = dict[str, Any]
"""Keys and values from YAML or JSON that are not yet validated."""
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
            if isinstance(values.get(key), bool) and bool not in (field.annotation, *get_args(field.annotation)):
                raise ValueError(f"{key} cannot be true or false")
        return values

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Hides the secrets, since OpenRLHF prints the settings that it is given, and so does a notebook."""
        for name, value in super().__repr_args__():
            shown = credentials.hidden(value, name or "")
            yield name, tuple(shown) if isinstance(value, tuple) else shown


def refuse_shared_keys(joined: type[Config]) -> None:
    """Refuses a class of which two bases declare the same key, since one would silently change the other's default."""
    owners: dict[str, str] = {}
    for base in joined.__mro__:
        for key in inspect.get_annotations(base).keys() & joined.model_fields.keys():
            if key in owners:
                raise TypeError(f"{owners[key]} and {base.__name__} both declare the setting `{key}`: rename one")
            owners[key] = base.__name__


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
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _dotted_keys(inner)]
    return keys


# Files


def load(kind: type[SomeConfig], source: SomeConfig | str | Path | Mapping[str, object], folder: str) -> SomeConfig:
    """Returns the settings that a name in the shipped `folder`, a YAML file or a dict holds."""
    if isinstance(source, str | Path):
        return validate(kind, read_yaml(find(str(source), folder)), source)
    return validate(kind, source, kind.__name__.lower())


def save(settings: BaseModel | RawConfig, path: Path) -> None:
    """Writes the settings as YAML, with their secrets hidden."""
    tree = settings.model_dump(mode="json", by_alias=True) if isinstance(settings, BaseModel) else settings
    with atomic_write(path) as partial:
        partial.write_text(yaml_text.as_text(credentials.hidden(tree)), encoding="utf-8")


def find(name: str, folder: str) -> Path:
    """Returns the YAML file at the path `name`, or else the one of that name in the shipped `folder`."""
    for path in (Path(name).expanduser(), shipped(folder) / f"{name}.yaml"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped(folder).glob("*.yaml")))
    raise ConfigError(f"{name}: no such file, and no such name in {folder}/ (which has {names})")


def shipped(folder: str) -> Path:
    """Returns a data folder such as `recipes`, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def read_yaml(path: Path) -> RawConfig:
    """Returns a file's keys, with any secrets that `save` hid and that the parent process has handed on."""
    try:
        with path.open("rb") as file:
            tree = yaml_text.parse(file.read(yaml_text.MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} must hold keys and values")
    return {str(key): credentials.restored(value, str(key)) for key, value in tree.items()}


def read_extending(
    name: str | Path | Mapping[str, object],
    folder: str,
    expand: Callable[[RawConfig], RawConfig] = dict,
    prepare: Callable[[RawConfig], RawConfig] = dict,
    overrides_by_file: Mapping[Path, Mapping[str, object]] | None = None,
) -> RawConfig:
    """Returns a config's keys merged over those of the one that it `extends`, which is a file beside it or a name.

    Args:
        name: A name in the shipped `folder`, a YAML file, or the keys themselves.
        folder: The shipped folder in which names are looked up.
        expand: A function that is applied, at each level, to the keys once they are merged with those of the base.
        prepare: A function that is applied, at each level, to the config's own keys before they are merged.
        overrides_by_file: Values by their dotted keys, which change single files of the chain.
    """

    def read_file(name: str, extended_by: tuple[Path, ...]) -> RawConfig:
        path = find(name, folder).resolve()
        if path in extended_by:
            raise ConfigError(f"{path} extends itself")
        overrides = (overrides_by_file or {}).get(path, {})
        keys = override(read_yaml(path), *overrides.items())
        return with_its_base(keys, path.parent, (*extended_by, path))

    def with_its_base(keys: RawConfig, home: Path, chain: tuple[Path, ...]) -> RawConfig:
        keys = prepare(keys)
        base = keys.pop("extends", None)
        if base is None:
            return expand(keys)
        beside = home / str(base)
        inherited = read_file(str(beside if beside.is_file() else base), chain)
        return expand(_merge(inherited, keys)) if keys else inherited

    if isinstance(name, Mapping):
        return with_its_base(_copy(dict(name)), Path(), ())
    return read_file(str(name), ())


# Dotted keys


def override(tree: RawConfig, *settings: str | tuple[str, object]) -> RawConfig:
    """Returns a copy with each `a.b=value`, or pair of the two, applied. A value replaces all that its key held."""
    tree = _copy(tree)
    for setting in settings:
        key, value = parse_setting(setting) if isinstance(setting, str) else setting
        assign(tree, key, _copy(value))
    return tree


def parse_setting(setting: str) -> tuple[str, Tree]:
    """Returns the key and the value of `a.b=value`. The value is YAML."""
    key, _, value = setting.partition("=")
    if not (key and value):
        raise ConfigError(f"{setting:.200}: a setting has the form KEY=VALUE; for no value, write null")
    try:
        return key, yaml_text.parse(value)
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        shown = f"{key}={credentials.hidden(value, key)}"
        raise ConfigError(f"{shown:.200}: the value is not valid YAML ({cause}). Put text in quotes") from None


def assign(tree: RawConfig, key: str, value: object) -> None:
    """Sets a dotted key in place, and adds the sections that it lacks. A number in the key picks an item of a list."""
    *parents, leaf = key.split(".")
    if len(parents) >= yaml_text.MAX_LEVELS:
        raise ConfigError(f"{key:.200}: the key is nested past the limit of {yaml_text.MAX_LEVELS} levels")
    node: Tree = tree
    for parent in parents:
        index = _index_in(node, parent, key)
        if isinstance(node, dict) and node.get(index) is None:
            node[index] = {}
        node = node[index]
        if not isinstance(node, dict | list):
            raise ConfigError(f"{key}: {parent} has no keys, so set it whole")
    node[_index_in(node, leaf, key)] = value


def _merge(base: Tree, changed: Tree) -> Tree:
    """Returns `changed` laid over `base`. Mappings merge key by key. Any other value, or an empty mapping, replaces."""
    if not (isinstance(base, dict) and isinstance(changed, dict) and changed):
        return changed
    return base | {key: _merge(base.get(key), value) for key, value in changed.items()}


def flatten(tree: RawConfig) -> RawConfig:
    """Returns the values by their dotted keys, so that `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[key] = value
    return flat


def changes(before: RawConfig, now: RawConfig) -> str:
    """Returns a line that names each key that differs, which is empty if none does. A secret is no difference."""
    before = flatten(credentials.without_secrets(before))
    now = flatten(credentials.without_secrets(now))
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    return "; ".join(f"{key} was {before.get(key)}, and is {now.get(key)}" for key in changed)


def _index_in(node: RawConfig | list[object], part: str, key: str) -> str | int:
    """Returns the key or the list index that one part of a dotted key stands for."""
    if isinstance(node, dict):
        return part
    if part not in map(str, range(len(node))):
        raise ConfigError(f"{key}: {part} is no index of a list of {len(node)} items. Count from 0, or set it whole")
    return int(part)


def _copy(value: Tree) -> Tree:
    """Returns a deep copy that also separates the mappings that a YAML anchor shares, so an override changes one."""
    if isinstance(value, dict):
        return {key: _copy(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_copy(inner) for inner in value]
    return value
