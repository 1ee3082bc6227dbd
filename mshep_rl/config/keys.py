"""Dotted keys such as `sft.lr`: overriding, merging, flattening and comparing settings that are not yet validated."""

from typing import Any

from mshep_rl.config import yaml_text
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import credentials
from mshep_rl.runtime.credentials import Tree

RawConfig = dict[str, Any]
"""Keys and values from YAML or JSON that are not yet validated."""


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


def merge(base: Tree, changed: Tree) -> Tree:
    """Returns `changed` laid over `base`. Mappings merge key by key. Any other value, or an empty mapping, replaces."""
    if not (isinstance(base, dict) and isinstance(changed, dict) and changed):
        return changed
    return base | {key: merge(base.get(key), value) for key, value in changed.items()}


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
