"""Finds YAML configs by name or path, applies KEY=VALUE overrides, and validates them."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mshep_rl.config import yaml_text
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import credentials
from mshep_rl.runtime.files import atomic_write

Model = TypeVar("Model", bound=BaseModel)
RawConfig = dict[str, Any]
"""Keys and values from YAML or JSON that are not yet validated."""
Rewrite = Callable[[dict[str, Any]], dict[str, Any]]

# Each limit is far above any real use. Past it, a slip of the keyboard would fill the memory before any error came.
Count = Annotated[int, Field(gt=0, le=1_000_000)]
"""A number of rows in a batch, of tokens, of steps in a solution, or of iterations."""
MOST_SAMPLES = 65_536
SampleCount = Annotated[int, Field(gt=0, le=MOST_SAMPLES)]
"""A number of completions of one prompt."""
MOST_PROCESSES = 4096
ProcessCount = Annotated[int, Field(gt=0, le=MOST_PROCESSES)]
"""A number of processes, threads or GPUs."""


class Config(BaseModel):
    """Settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=(), hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, values: Any) -> Any:
        """pydantic would take false for 0."""
        for name, field in cls.model_fields.items() if isinstance(values, dict) else ():
            kinds = field.annotation, *get_args(field.annotation)
            if isinstance(values.get(key := field.alias or name), bool) and bool not in kinds:
                raise ValueError(f"{key} cannot be true or false")
        return values

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """OpenRLHF prints the settings that it is given, and so does a notebook."""
        for name, value in super().__repr_args__():
            yield name, value if isinstance(value, tuple) else credentials.hidden(value, name or "")

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that a result depends on. The others may change in the middle of a run."""
        return self.model_dump(by_alias=True)


def shipped(folder: str) -> Path:
    """A data folder such as `recipes`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def find(name: str, folder: str) -> Path:
    """The YAML file at the path `name`, or else the one of that name shipped in `folder`."""
    for path in (Path(name).expanduser(), shipped(folder) / f"{name}.yaml"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped(folder).glob("*.yaml")))
    raise ConfigError(f"{name}: no such file, and no such name in {folder}/ (which has {names})")


def read_yaml(path: Path) -> dict[str, Any]:
    """Returns a file's keys, with any secrets that `save` hid and that the parent process has handed on."""
    try:
        with path.open("rb") as file:
            tree = yaml_text.parse(file.read(yaml_text.MOST_BYTES + 1))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} must hold keys and values")
    return {str(key): credentials.restored(value, str(key)) for key, value in tree.items()}


def read_extending(
    name: str | Path | Mapping[str, Any],
    folder: str,
    expand: Rewrite = dict,
    prepare: Rewrite = dict,
    chain: tuple[Path, ...] = (),
    overrides_by_file: Mapping[Path, Mapping[str, Any]] | None = None,
) -> dict[str, Any]:
    """Returns a config's keys merged over those of the one that it `extends`: a file beside it, or a name.

    At each level, `prepare` is applied to the file's own keys, and `expand` to what they make with the base's.
    `overrides_by_file` changes the keys of single files of the chain, by their dotted names.
    """
    if isinstance(name, Mapping):
        own, home = prepare(_unshared(dict(name))), Path()
    else:
        path = find(str(name), folder).resolve()
        if path in chain:
            raise ConfigError(f"{path} extends itself")
        overrides = (overrides_by_file or {}).get(path, {})
        own, home, chain = prepare(override(read_yaml(path), *overrides.items())), path.parent, (*chain, path)
    if (base := own.pop("extends", None)) is None:
        return expand(own)
    if (home / str(base)).is_file():
        base = home / str(base)
    inherited = read_extending(str(base), folder, expand, prepare, chain, overrides_by_file)
    return expand(_merge(inherited, own)) if own else inherited


def parse_setting(setting: str) -> tuple[str, Any]:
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


def override(tree: dict[str, Any], *settings: str | tuple[str, Any]) -> dict[str, Any]:
    """Returns a copy with each `a.b=value`, or pair of the two, applied. A value replaces all that its key held."""
    tree = _unshared(tree)
    for setting in settings:
        key, value = parse_setting(setting) if isinstance(setting, str) else setting
        assign(tree, key, _unshared(value))
    return tree


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key. Any other value, and an empty mapping, replaces the base's."""
    if not (isinstance(base, dict) and isinstance(changes, dict) and changes):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _unshared(value: Any) -> Any:
    """Unlike a deep copy, this parts the mappings that a YAML anchor shares, so an override changes only one."""
    if isinstance(value, list):
        return list(map(_unshared, value))
    return {key: _unshared(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key. A number in it picks an item of a list."""
    *parents, leaf = key.split(".")
    if len(parents) >= yaml_text.MOST_LEVELS:
        raise ConfigError(f"{key:.200}: the key is nested past the limit of {yaml_text.MOST_LEVELS} levels")
    node: Any = tree
    for parent in parents:
        place = _place_in(node, parent, key)
        if isinstance(node, dict) and node.get(place) is None:
            node[place] = {}
        node = node[place]
        if not isinstance(node, dict | list):
            raise ConfigError(f"{key}: {parent} has no keys, so set it whole")
    node[_place_in(node, leaf, key)] = value


def _place_in(node: dict[str, Any] | list[Any], part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if part not in map(str, range(len(node))):
        raise ConfigError(f"{key}: {part} is no index of a list of {len(node)} items. Count from 0, or set it whole")
    return int(part)


def validate(kind: type[Model], values: Any, source: object) -> Model:
    credentials.remember(values)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{source}: {explain(error, kind)}") from None


def load(kind: type[Model], source: Model | str | Path | Mapping[str, Any], folder: str) -> Model:
    """Returns the settings that a name in `folder`, a YAML file or a dict holds."""
    if isinstance(source, str | Path):
        return validate(kind, read_yaml(find(str(source), folder)), source)
    return validate(kind, source, kind.__name__.lower())


def save(settings: BaseModel | dict[str, Any], path: Path) -> None:
    """Writes the settings as YAML, with their secrets hidden."""
    tree = settings.model_dump(mode="json", by_alias=True) if isinstance(settings, BaseModel) else settings
    with atomic_write(path) as partial:
        yaml_text.write(credentials.hidden(tree), partial)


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
    """Names each key that differs. Empty if none does. A secret is no difference."""
    before, now = flatten(credentials.without_secrets(before)), flatten(credentials.without_secrets(now))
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
