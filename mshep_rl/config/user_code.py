"""A user's functions: finding one by its name, checking it, naming it in errors, and telling when it has changed.

A name has the form `module:name`, and only the name travels between processes. Inside the package it may also be
`/FILE.py:name` or `/FILE.pkl:name`.
"""

import hashlib
import inspect
import logging
import math
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import machinery, util
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from mshep_rl.errors import ConfigError, UserCodeError, printable
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.files import atomic_write

logger = logging.getLogger(__name__)

_NAME = re.compile(r"(?:[^\W\d][\w.]*|/.+\.(?:py|pkl)):[^\W\d][\w.]*")
_only_reading = ContextVar("only_reading", default=False)


# Finding a function


def find(name: str) -> Any:
    """Imports and returns what `name` names. Under `only_reading`, it returns a function that refuses to run."""
    if is_only_reading():

        def not_imported(*_: object, **__: object) -> NoReturn:
            raise ConfigError(f"{name} is named by a folder that is only being read, so it is not run")

        return not_imported
    search_the_working_folder()
    place, _, attribute = name.rpartition(":")
    try:
        if not place.startswith("/"):
            return pkgutil.resolve_name(name)
        loaded = _load_file(Path(place))
        return loaded if place.endswith(".pkl") else getattr(loaded, attribute)
    except (Exception, SystemExit) as error:  # Importing runs the user's module, which may raise anything.
        raise ConfigError(
            f"{name} cannot be imported ({error!r}): its module must be installed, "
            "in the working folder or on PYTHONPATH, on every node"
        ) from None


@contextmanager
def only_reading() -> Iterator[None]:
    """Keeps the block from importing, unpickling or calling any name. It is for configs that may come from anyone."""
    before = _only_reading.set(True)
    try:
        yield
    finally:
        _only_reading.reset(before)


def is_only_reading() -> bool:
    return _only_reading.get()


def is_function_name(value: object) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def package_exists(name: str) -> bool:
    """Says whether the first part of the name is a module or a package. It imports nothing."""
    package = re.split("[.:]", name)[0]
    return bool(util.find_spec(package) or machinery.PathFinder.find_spec(package, [str(Path.cwd())]))


def search_path() -> dict[str, str]:
    """Returns the environment under which a child process finds the user's modules as this one does."""
    search_the_working_folder()
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


def search_the_working_folder() -> None:
    """Adds the working folder to `sys.path`, as `python -m` does and a console script does not."""
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)


@cache
def _load_file(path: Path) -> object:
    if path.suffix == ".pkl":
        return pickle.loads(path.read_bytes())
    spec = util.spec_from_file_location(f"_mshep_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# Naming a function


def name_of(value: object) -> Any:
    """Returns the name of a function that a config was given as an object. Any other value is returned as it is."""
    if not callable(value):
        return value
    name = _importable_name(value)
    if not name:
        raise ConfigError(f"{value!r} has no name to be found by: define it with `def`, at the top level of a module")
    return name


def name_for_other_processes(function: object, folder: Path) -> str:
    """Returns a name for a function. One from a script, a notebook or another function is first saved in `folder`."""
    name = _importable_name(function)
    if name and not name.startswith("__main__:"):
        return name
    import cloudpickle

    try:
        content = cloudpickle.dumps(function)
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"{function!r} cannot be sent to another process ({error}): put it in a module") from None
    path = folder.resolve() / f"{value_digest(function)}.pkl"
    if not (path.is_file() and path.read_bytes() == content):  # A file that came with the folder is never trusted.
        with atomic_write(path) as partial:
            partial.write_bytes(content)
    label = getattr(function, "__name__", type(function).__name__).strip("<>")
    return f"{path}:{label}"


def _importable_name(function: object) -> str | None:
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        return name if is_function_name(name) and find(name) is function else None
    except ConfigError:
        return None


# Calling a function


def check_call(name: str, *arguments: str, keywords: Sequence[str] = (), function: Any = None) -> None:
    """Refuses a function that cannot be imported, or cannot be called with arguments and keywords of these names.

    `function` is checked in place of what `name` names, if it is given.
    """
    time_limit.limit()  # A wrong limit is refused now, and not at the first call.
    function = function or find(name)
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(keywords))
    except TypeError as error:
        raise ConfigError(f"{name} cannot be called as f({', '.join([*arguments, *keywords])}): {error}") from None
    except ValueError:  # Compiled functions may not show their signature.
        pass


def has_parameter(function: Callable[..., object], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


@contextmanager
def blame(name: str, row: str) -> Iterator[None]:
    """Turns any error inside the block into one that names the function and the row."""
    try:
        yield
    except KeyboardInterrupt:
        logger.info("%s was working on %s.", name, printable(row))
        raise
    except time_limit.TimedOut as error:
        raise time_limit.TimedOut(f"{name} timed out on {row}: {error}") from None
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{name} failed on {row}: {type(error).__name__}: {error}") from error


def one_number_a_step(result: object, steps: int) -> list[float]:
    """Returns a function's result as a list of one finite float for each step, or raises ValueError."""
    values = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(values, list | tuple | Iterator):
        values = list(values)
        if len(values) == steps and all(hasattr(value, "__float__") and math.isfinite(value) for value in values):
            return [float(value) for value in values]
    raise ValueError(f"it must return one finite number a step, but returned {values!r:.200} for {steps} steps")


# Telling when a function has changed. Saved runs hold these digests, so the way they are made must stay as it is.


def digest(name: str) -> str:
    """Returns a text that changes when the function's name or its file does."""
    place, _, attribute = name.rpartition(":")
    if place.endswith(".pkl"):  # Its bytes differ from process to process, but its name is a digest already.
        return Path(name).name
    defining_file = source_file(name)
    named_file = getattr(sys.modules.get(place), "__file__", None)  # It may only import the function.
    content = b"".join(Path(file).read_bytes() for file in (defining_file, named_file) if file and Path(file).is_file())
    shown = attribute if place.startswith("/") else name
    return f"{shown} ({hashlib.sha256(content).hexdigest()[:12]})"


def source_file(name: str) -> Path | None:
    """Returns the file in which the function is defined. Under `only_reading`, its module must be imported already."""
    place, _, attribute = name.rpartition(":")
    if place.startswith("/"):
        return Path(place)
    found = inspect.getattr_static(sys.modules.get(place), attribute, None) if is_only_reading() else find(name)
    function = getattr(found, "func", found)  # It may be inside a `partial`.
    module = sys.modules.get(getattr(function, "__module__", place))
    file = getattr(module, "__file__", None)
    return Path(file) if file else None


def value_digest(value: object) -> str:
    """Returns a digest that changes with a value's code or data, but not with its place in its script.

    Unlike the bytes of a pickle, it is the same in every process.
    """
    return hashlib.sha256(_describe(value, ()).encode()).hexdigest()[:16]


def _describe(value: object, enclosing_ids: tuple[int, ...]) -> str:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return ascii(value)
    if id(value) in enclosing_ids:
        return "itself"
    file = _module_file(value)
    if file:
        return f"{getattr(value, '__qualname__', '')} {hashlib.sha256(file.read_bytes()).hexdigest()}"
    parts = [_describe(part, (*enclosing_ids, id(value))) for part in _parts(value)]
    if isinstance(value, set | frozenset):
        parts.sort()
    return f"({', '.join(parts)})"


def _module_file(value: object) -> Path | None:
    """Returns the file of a module, or of the module from which a function or a class can be imported."""
    module = value
    if inspect.isfunction(value) or inspect.isclass(value):
        module = sys.modules.get(value.__module__)
        if value.__module__ == "__main__" or getattr(module, value.__qualname__, None) is not value:
            return None
    file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
    return Path(file) if file and file.endswith(".py") else None


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, used, captured, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if inspect.isclass(value):
        return [value.__qualname__, _declared_members(value), value.__bases__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, ModuleType):
        return [value.__name__]
    try:
        reduced = value.__reduce_ex__(4)  # This is what pickle would build it from.
    except TypeError:
        return [type(value), getattr(value, "pattern", None)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _names_in(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]


def _declared_members(cls: type) -> dict[str, object]:
    """Returns what the body of a class in a script or a function declares. Any other class is known by its name."""
    if cls.__module__ != "__main__" and "<locals>" not in cls.__qualname__:
        return {}
    return {
        name: member
        for name, member in vars(cls).items()
        if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
    }
