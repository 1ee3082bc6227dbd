"""Config files: finding one by its name or path, reading it with the files that it extends, and saving it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel

from mshep_rl.config import yaml_text
from mshep_rl.config.keys import RawConfig, merge, override
from mshep_rl.config.validation import SomeConfig, validate
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import credentials
from mshep_rl.runtime.files import atomic_write

Rewrite = Callable[[RawConfig], RawConfig]


def load(kind: type[SomeConfig], source: SomeConfig | str | Path | Mapping[str, object], folder: str) -> SomeConfig:
    """Returns the settings that a name in the shipped `folder`, a YAML file or a dict holds."""
    if isinstance(source, str | Path):
        values = read_yaml(find(str(source), folder))
        return validate(kind, values, source)
    return validate(kind, source, kind.__name__.lower())


def save(settings: BaseModel | RawConfig, path: Path) -> None:
    """Writes the settings as YAML, with their secrets hidden."""
    tree = settings.model_dump(mode="json", by_alias=True) if isinstance(settings, BaseModel) else settings
    with atomic_write(path) as partial:
        yaml_text.write(credentials.hidden(tree), partial)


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
    expand: Rewrite = dict,
    prepare: Rewrite = dict,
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
        return expand(merge(inherited, keys)) if keys else inherited

    if isinstance(name, Mapping):
        copy = override(dict(name))
        return with_its_base(copy, Path(), ())
    return read_file(str(name), ())
