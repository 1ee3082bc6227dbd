"""Keeps keys, tokens and passwords out of everything that is saved or shown.

A secret is known by the name of its setting, or by its place in a URL. A file holds `HIDDEN` in its place. A child
process gets the secret in its environment, and puts it back when it reads that file or its own arguments.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
VARIABLE = "MSHEP_HIDDEN_SETTINGS"
"""Holds, as JSON, a parent process's settings that have a secret, by their dotted keys."""

_SECRET_NAME = re.compile(
    r"(?:^|[._-])(?:wandb[._]key|(?:api|access|secret|private|license)[_-]?key|password|passwd|passphrase|secret"
    r"|authorization|(?:hf|hub|huggingface|auth|access|api|bearer|mshep)[_-]?token)$",
    re.IGNORECASE,
)
_AMBIGUOUS_NAME = re.compile(r"(?:^|[._-])(?:token|key|auth)$", re.IGNORECASE)
_LIKE_A_CREDENTIAL = re.compile(r"^(?:sk-|hf_|ghp_|Bearer )\S{8}|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
"""Finds a well-known prefix, or a long run of letters and digits, as no word or column's name has."""
_SECRET_PARAMETER = re.compile(
    r"(?:^|[._-])(?:token|secret|password|pwd|auth|sig|signature|credential|(?:api|access)[_-]?key)$", re.IGNORECASE
)
_TEST_SET = re.compile(r"(?:^|\.)tests\.[^.]+$")

_LOGIN = re.compile(
    r"(?:(?<=://)|(?<=http:/)|(?<=https:/))"  # A URL that was taken for a path has lost a slash.
    r"(?:[^\s/:\[]{0,256}:(?!\d+[/,?]|//)[^\s@]{0,4096}?/)?"  # An unescaped password may hold one. A port is none.
    r"(?:(?!',)[^\s/\"]){0,4096}@"
)
_URL_WITH_A_QUERY = re.compile(r"(:/[^\s?'\"]{1,4096})\?([^\s'\",#)]+)")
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


class Unprintable(str):
    """A setting that works as it is, but shows no secret where a library prints the object that holds it."""

    def __repr__(self) -> str:
        return repr(_hide_in_urls(self) if "://" in self else HIDDEN)


def is_secret(key: str, value: object) -> bool:
    """Says whether a setting's whole value is a secret. `key` may have dots."""
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "" or _TEST_SET.search(key):
        return False
    if _SECRET_NAME.search(key):
        return True
    # In this field a token or a key is more often a piece of text or a column's name, on which results depend.
    return bool(_AMBIGUOUS_NAME.search(key) and _LIKE_A_CREDENTIAL.search(str(value)))


def _is_secret_parameter(name: str, value: str) -> bool:
    return bool(value and _SECRET_PARAMETER.search(name)) or is_secret(name, value)


def hidden(settings: Any, key: str = "") -> Any:
    """Returns a copy of the settings with `HIDDEN` in place of each secret."""
    if isinstance(settings, Mapping):
        return {name: hidden(value, _join(key, name)) for name, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [hidden(value, _join(key, index)) for index, value in enumerate(settings)]
    if is_secret(key, settings):
        return HIDDEN
    return _hide_in_urls(settings) if isinstance(settings, str) else settings


def without_secrets(settings: Any, key: str = "") -> Any:
    """Returns a copy that is the same whichever secrets the settings have, or if they have none."""
    if isinstance(settings, Mapping):
        keys = {name: _join(key, name) for name in settings}
        return {
            name: without_secrets(value, keys[name])
            for name, value in settings.items()
            if not (is_secret(keys[name], value) or _is_left_out(keys[name], value))
        }
    if isinstance(settings, list | tuple):
        return [without_secrets(value, _join(key, index)) for index, value in enumerate(settings)]
    return _drop_hidden_parts(_hide_in_urls(settings)) if isinstance(settings, str) else settings


def handed_on(settings: Any) -> dict[str, str]:
    """Returns the environment in which a child process's `restored` gives these settings their secrets back."""
    return {VARIABLE: json.dumps({key: value for key, value in _leaves(settings) if hidden(value, key) != value})}


def restored(settings: Any, key: str = "") -> Any:
    """Undoes `hidden` with what the parent process handed on. The settings may be a section of the parent's.

    A URL whose secret was not handed on loses that part, so that its client takes the token from the environment.
    """
    if isinstance(settings, dict):
        return {name: restored(value, _join(key, name)) for name, value in settings.items()}
    if isinstance(settings, list):
        return [restored(value, _join(key, index)) for index, value in enumerate(settings)]
    if not isinstance(settings, str) or HIDDEN not in settings:
        return settings
    alike = {name: value for name, value in _handed(os.environ).items() if hidden(value, name) == settings}
    # The launcher takes a URL under another name than a recipe does.
    named = [value for name, value in alike.items() if f".{name}".endswith(f".{key}")]
    if settings == HIDDEN:
        return alike.get(key, named[-1] if named else HIDDEN)
    return next(iter(named or alike.values()), _drop_hidden_parts(settings))


def left_out(settings: Any) -> list[str]:
    """Returns the keys that hold `HIDDEN` in place of their secret."""
    return [key for key, value in _leaves(settings) if _is_left_out(key, value)]


def hidden_arguments(arguments: Iterable[str]) -> list[str]:
    """Hides the secrets in arguments of the form `--name=value`. Any user of a machine can read a command line."""
    parts = (argument.partition("=") for argument in arguments)
    return [name + sign + hidden(value, name.removeprefix("--")) for name, sign, value in parts]


def restored_arguments(arguments: Iterable[str]) -> list[str]:
    """Undoes `hidden_arguments` with what the parent process handed on."""
    parts = (argument.partition("=") for argument in arguments)
    return [name + sign + str(restored(value, name.removeprefix("--"))) for name, sign, value in parts]


def remember(settings: Any) -> None:
    """Has `redact` find these settings' secrets from now on, wherever a library or a user's code repeats them."""
    _known.update(_secrets_in(settings))


def known_secrets(environment: Mapping[str, str]) -> set[str]:
    """Returns the secrets that this process has met, and those in an environment."""
    variables = {name: value.strip() for name, value in environment.items() if name != VARIABLE}
    return {*_known, *_secrets_in(variables), *_secrets_in(_handed(environment))}


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """Returns a message or a line of a log with its secrets hidden. By default, `secrets` are all that are known."""
    for secret in sorted(known_secrets(os.environ) if secrets is None else secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = _hide_in_urls(text)
    for found in reversed(list(_ASSIGNMENT.finditer(text))):
        value = found["value"].strip("'\"")
        if value not in ("None", "null") and is_secret(found["name"] or found["flag"] or found["key"], value):
            start = text.find(value, found.start("value"))
            text = text if start < 0 else text[:start] + HIDDEN + text[start + len(value) :]
    return text


def redacted(figures: Any) -> Any:
    """Applies `redact` to each text among JSON values."""
    secrets = known_secrets(os.environ)

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: walk(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [walk(inner) for inner in value]
        return redact(value, secrets) if isinstance(value, str) else value

    return walk(figures)


def _join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def _leaves(settings: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(settings, Mapping | list | tuple):
        for name, value in settings.items() if isinstance(settings, Mapping) else enumerate(settings):
            yield from _leaves(value, _join(key, name))
    elif isinstance(settings, str | int):
        yield key, settings


def _is_left_out(key: str, value: object) -> bool:
    return value == HIDDEN and bool(_SECRET_NAME.search(key) or _AMBIGUOUS_NAME.search(key))


def _handed(environment: Mapping[str, str]) -> dict[str, Any]:
    return dict(json.loads(environment.get(VARIABLE) or "{}"))


def _secrets_in(settings: Any) -> set[str]:
    found = set()
    for key, value in _leaves(settings):
        text = str(value)
        if is_secret(key, value):
            found.add(text)
        for login in _LOGIN.findall(text):
            user, _, password = login.removesuffix("@").partition(":")
            found |= {password or user, unquote(password or user)}
        for _, query in _URL_WITH_A_QUERY.findall(text):
            parameters = (parameter.partition("=") for parameter in query.split("&"))
            found |= {secret for name, _, secret in parameters if _is_secret_parameter(name, secret)}
    return {secret for secret in found if len(secret) >= _SHORTEST_KNOWN and not re.fullmatch("[a-z]+", secret)}


def _hide_in_urls(text: str) -> str:
    """The user's name goes with the password, since some services take the token as the name."""

    def hide_parameters(url: re.Match[str]) -> str:
        parameters = (parameter.partition("=") for parameter in url[2].split("&"))
        shown = (
            name + sign + (HIDDEN if _is_secret_parameter(name, value) else value) for name, sign, value in parameters
        )
        return f"{url[1]}?{'&'.join(shown)}"

    return _URL_WITH_A_QUERY.sub(hide_parameters, _LOGIN.sub(f"{HIDDEN}@", text))


def _drop_hidden_parts(text: str) -> str:
    def drop_parameters(url: re.Match[str]) -> str:
        kept = [parameter for parameter in url[2].split("&") if not parameter.endswith(f"={HIDDEN}")]
        return f"{url[1]}?{'&'.join(kept)}" if kept else url[1]

    return _URL_WITH_A_QUERY.sub(drop_parameters, text.replace(f"://{HIDDEN}@", "://"))
