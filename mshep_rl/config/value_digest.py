"""A digest of a Python function or object that is the same in every process, as the bytes of a pickle are not."""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any


def value_digest(value: Any) -> str:
    """Returns a digest that changes with the value's code or data, but not with its place in its script."""
    return hashlib.sha256(_describe(value, ()).encode()).hexdigest()[:16]


def _describe(value: Any, inside: tuple[int, ...]) -> str:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return ascii(value)
    if id(value) in inside:
        return "itself"
    if file := _module_file(value):
        return f"{getattr(value, '__qualname__', '')} {hashlib.sha256(file.read_bytes()).hexdigest()}"
    parts = [_describe(part, (*inside, id(value))) for part in _parts(value)]
    return f"({', '.join(sorted(parts) if isinstance(value, set | frozenset) else parts)})"


def _module_file(value: Any) -> Path | None:
    """Returns the file of a module, or of the module from which a function or a class can be imported."""
    module = value
    if inspect.isfunction(value) or inspect.isclass(value):
        module = sys.modules.get(value.__module__)
        if value.__module__ == "__main__" or getattr(module, value.__qualname__, None) is not value:
            return None
    file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
    return Path(file) if file and file.endswith(".py") else None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, used, captured, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if inspect.isclass(value):
        own = value.__module__ == "__main__" or "<locals>" in value.__qualname__
        members = {key: inner for key, inner in vars(value).items() if own and _is_declared(key, inner)}
        return [value.__qualname__, members, value.__bases__]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, ModuleType):
        return [value.__name__]
    try:
        recipe = value.__reduce_ex__(4)  # What pickle would build it from.
    except TypeError:
        return [type(value), getattr(value, "pattern", None)]
    return [recipe] if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def _is_declared(key: str, member: Any) -> bool:
    return not key.startswith(("__", "_abc_")) or inspect.isfunction(member)
