"""Secrets: the keys, tokens and passwords that are kept out of everything that is saved or shown.

A secret is known by the name of its setting, or by its place in a URL. There are three jobs:

- Saving settings. `hidden` puts `HIDDEN` in each secret's place, and `without_secrets` drops it, for comparisons.
- Starting a child process. `handed_on` puts the secrets in its environment, and there `restored` puts them back.
- Showing text. `redact` hides whatever looks like a secret, and each one that `remember` has seen.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

Tree: TypeAlias = Any
"""A value of JSON or YAML: a scalar, or mappings and lists of any depth. A `key` beside it is its dotted name."""

HIDDEN = "***"
VARIABLE = "MSHEP_HIDDEN_SETTINGS"
"""The environment variable that holds a parent process's settings that have a secret, as JSON, by their dotted keys."""

_SECRET_NAME = re.compile(
    r"(?:^|[._-])(?:wandb[._]key|(?:api|access|secret|private|license)[_-]?key|password|passwd|passphrase|secret"
    r"|authorization|(?:hf|hub|huggingface|auth|access|api|bearer|mshep)[_-]?token)$",
    re.IGNORECASE,
)
_AMBIGUOUS_NAME = re.compile(r"(?:^|[._-])(?:token|key|auth)$", re.IGNORECASE)
_LIKE_A_CREDENTIAL = re.compile(r"^(?:sk-|hf_|ghp_|Bearer )\S{8}|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
"""Finds a well-known prefix, or a long run of letters and digits, which no word or column's name has."""
_SECRET_PARAMETER = re.compile(
    r"(?:^|[._-])(?:token|secret|password|pwd|auth|sig|signature|credential|(?:api|access)[_-]?key)$", re.IGNORECASE
)
_TEST_SET = re.compile(r"(?:^|\.)tests\.[^.]+$")
"""Finds the key of a recipe's test set, which the user names and may well call `secret`."""

_LOGIN = re.compile(
    r"(?:(?<=://)|(?<=http:/)|(?<=https:/))"  # A URL that was taken for a path has lost a slash.
    r"(?:[^\s/:\[]{0,256}:(?!\d+[/,?]|//)[^\s@]{0,4096}?/)?"  # An unescaped password may hold one. A port is none.
    r"(?:(?!',)[^\s/\"]){0,4096}@"
)
"""Finds the `user:password@` of a URL."""
_URL_WITH_A_QUERY = re.compile(r"(?P<address>:/[^\s?'\"]{1,4096})\?(?P<query>[^\s'\",#)]+)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=[\w.-]*(?i:key|token|pass|secret|auth))"""
    r"""(?:(?P<name>[\w.-]+)=|(?P<flag>--[\w.-]+)\ (?!--|[a-z]{1,5}\ )"""
    r"""|(?P<key>[\w.-]+)(?:['"]:\ ?|:\ (?=\S+\s*[,}])))"""
    r"""(?=(?P<value>'[^'\n]*'|"[^"\n]*"|(?:(?!&\w+=)[^\s'",})]){1,4096}))"""
)
"""Finds `name=value`, `--flag value`, and an entry of a mapping. It does not consume the value, which may hold more."""

_SHORTEST_KNOWN = 8
"""A shorter secret, or a plain word, is not looked for in free text, where it would match by chance."""
_known: set[str] = set()


# Saving settings


def hidden(settings: Tree, key: str = "") -> Tree:
    """Returns a copy of the settings with `HIDDEN` in place of each secret."""
    return _map_leaves(_hide, settings, key)


def _hide(key: str, value: object) -> object:
    if _is_secret(key, value):
        return HIDDEN
    return _hide_in_urls(value) if isinstance(value, str) else value


def without_secrets(settings: Tree, key: str = "") -> Tree:
    """Returns a copy that is the same whichever secrets the settings have, or if they have none."""
    if isinstance(settings, Mapping):
        kept = {}
        for name, value in settings.items():
            inner_key = _join(key, name)
            if not (_is_secret(inner_key, value) or _is_left_out(inner_key, value)):
                kept[name] = without_secrets(value, inner_key)
        return kept
    if isinstance(settings, list | tuple):
        return [without_secrets(value, _join(key, index)) for index, value in enumerate(settings)]
    return _drop_hidden_parts(_hide_in_urls(settings)) if isinstance(settings, str) else settings


def left_out(settings: Tree) -> list[str]:
    """Returns the keys that hold `HIDDEN` in place of their secret."""
    return [key for key, value in _leaves(settings) if _is_left_out(key, value)]


class Unprintable(str):
    """A setting that works as it is, but shows no secret where a library prints the object that holds it."""

    def __repr__(self) -> str:
        return repr(_hide_in_urls(self) if "://" in self else HIDDEN)


# Starting a child process


def handed_on(settings: Tree) -> dict[str, str]:
    """Returns the environment in which a child process's `restored` gives these settings their secrets back."""
    return {VARIABLE: json.dumps({key: value for key, value in _leaves(settings) if _hide(key, value) != value})}


def restored(settings: Tree, key: str = "") -> Tree:
    """Undoes `hidden` with what the parent process handed on. The settings may be a section of the parent's.

    A URL whose secret was not handed on loses that part, so that its client takes the token from the environment.
    """
    return _map_leaves(_restore, settings, key)


def _restore(key: str, value: object) -> object:
    if not isinstance(value, str) or HIDDEN not in value:
        return value
    candidates = {name: secret for name, secret in _from_parent(os.environ).items() if _hide(name, secret) == value}
    under_this_key = [secret for name, secret in candidates.items() if f".{name}".endswith(f".{key}")]
    if value == HIDDEN:
        if key in candidates:
            return candidates[key]
        return under_this_key[-1] if under_this_key else HIDDEN
    # The launcher takes a URL under another name than a recipe does, so any key will do.
    urls = under_this_key or list(candidates.values())
    return urls[0] if urls else _drop_hidden_parts(value)


def hidden_arguments(arguments: Iterable[str]) -> list[str]:
    """Hides the secrets in arguments of the form `--name=value`. Any user of a machine can read a command line."""
    return _map_arguments(_hide, arguments)


def restored_arguments(arguments: Iterable[str]) -> list[str]:
    """Undoes `hidden_arguments` with what the parent process handed on."""
    return _map_arguments(_restore, arguments)


def _from_parent(environment: Mapping[str, str]) -> dict[str, str | int]:
    return dict(json.loads(environment.get(VARIABLE) or "{}"))


# Showing text


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """Returns a message or a line of a log with its secrets hidden. By default, `secrets` are all that are known."""
    if secrets is None:
        secrets = known_secrets(os.environ)
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = _hide_in_urls(text)
    for found in reversed(list(_ASSIGNMENT.finditer(text))):  # From the end, so that earlier positions stay valid.
        name = found["name"] or found["flag"] or found["key"]
        value = found["value"].strip("'\"")
        if value in ("None", "null") or not _is_secret(name, value):
            continue
        start = text.find(value, found.start("value"))
        if start >= 0:
            text = text[:start] + HIDDEN + text[start + len(value) :]
    return text


def redacted(values: Tree) -> Tree:
    """Returns a copy of JSON values in which `redact` is applied to each text. A tuple becomes a list, as in JSON."""
    secrets = known_secrets(os.environ)
    return _map_leaves(lambda _, value: redact(value, secrets) if isinstance(value, str) else value, values)


def remember(settings: Tree) -> None:
    """Has `redact` find these settings' secrets from now on, wherever a library or a user's code repeats them."""
    _known.update(_secrets_in(settings))


def known_secrets(environment: Mapping[str, str]) -> set[str]:
    """Returns the secrets that this process has met, and those in an environment."""
    variables = {name: value.strip() for name, value in environment.items() if name != VARIABLE}
    return _known | _secrets_in(variables) | _secrets_in(_from_parent(environment))


def _secrets_in(settings: Tree) -> set[str]:
    """Returns the settings' secrets that are distinct enough to be looked for in free text."""
    found = set()
    for key, value in _leaves(settings):
        text = str(value)
        if _is_secret(key, value):
            found.add(text)
        for login in _LOGIN.findall(text):
            user, _, password = login.removesuffix("@").partition(":")
            found |= {password or user, unquote(password or user)}
        for url in _URL_WITH_A_QUERY.finditer(text):
            parameters = url["query"].split("&")
            found.update(parameter.partition("=")[2] for parameter in parameters if _holds_secret(parameter))
    return {secret for secret in found if len(secret) >= _SHORTEST_KNOWN and not re.fullmatch("[a-z]+", secret)}


# Recognising a secret


def _is_secret(key: str, value: object) -> bool:
    """Says whether a setting's whole value is a secret."""
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "" or _TEST_SET.search(key):
        return False
    if _SECRET_NAME.search(key):
        return True
    # In this field a token or a key is more often a piece of text or a column's name, on which results depend.
    return bool(_AMBIGUOUS_NAME.search(key) and _LIKE_A_CREDENTIAL.search(str(value)))


def _is_left_out(key: str, value: object) -> bool:
    return value == HIDDEN and bool(_SECRET_NAME.search(key) or _AMBIGUOUS_NAME.search(key))


def _holds_secret(parameter: str) -> bool:
    """Says whether the value of a URL's `name=value` is a secret."""
    name, _, value = parameter.partition("=")
    return bool(value and _SECRET_PARAMETER.search(name)) or _is_secret(name, value)


def _hide_in_urls(text: str) -> str:
    """Hides each URL's secret parameters and its whole login, since some services take the token as the user's name."""

    def hide_parameters(url: re.Match[str]) -> str:
        shown = [
            f"{parameter.partition('=')[0]}={HIDDEN}" if _holds_secret(parameter) else parameter
            for parameter in url["query"].split("&")
        ]
        return f"{url['address']}?{'&'.join(shown)}"

    return _URL_WITH_A_QUERY.sub(hide_parameters, _LOGIN.sub(f"{HIDDEN}@", text))


def _drop_hidden_parts(text: str) -> str:
    """Removes from each URL the login and the parameters that `_hide_in_urls` has hidden."""

    def drop_parameters(url: re.Match[str]) -> str:
        kept = [parameter for parameter in url["query"].split("&") if not parameter.endswith(f"={HIDDEN}")]
        return f"{url['address']}?{'&'.join(kept)}" if kept else url["address"]

    return _URL_WITH_A_QUERY.sub(drop_parameters, text.replace(f"://{HIDDEN}@", "://"))


# Walking settings. A `change` takes a dotted key and its value, and returns the value to put there.


def _map_leaves(change: Callable[[str, object], object], settings: Tree, key: str = "") -> Tree:
    if isinstance(settings, Mapping):
        return {name: _map_leaves(change, value, _join(key, name)) for name, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [_map_leaves(change, value, _join(key, index)) for index, value in enumerate(settings)]
    return change(key, settings)


def _map_arguments(change: Callable[[str, object], object], arguments: Iterable[str]) -> list[str]:
    changed = []
    for argument in arguments:
        flag, sign, value = argument.partition("=")
        changed.append(f"{flag}{sign}{change(flag.removeprefix('--'), value)}")
    return changed


def _leaves(settings: Tree, key: str = "") -> Iterator[tuple[str, str | int]]:
    """Yields each text and integer in the settings, with its dotted key."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _leaves(value, _join(key, name))
    elif isinstance(settings, list | tuple):
        for index, value in enumerate(settings):
            yield from _leaves(value, _join(key, index))
    elif isinstance(settings, str | int):
        yield key, settings


def _join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)
