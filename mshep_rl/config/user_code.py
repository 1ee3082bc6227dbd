"""Finds a user's function by its name, `module:name`, and says which function failed on which row.

Only the name travels between processes. Inside the package it may also be `/FILE.py:name` or `/FILE.pkl:name`.

A digest of a Python function or object that is the same in every process, as the bytes of a pickle are not.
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


@contextmanager
def only_reading() -> Iterator[None]:
    """Inside the block, no name is imported, unpickled or called. It is for configs that may come from anyone."""
    before = _only_reading.set(True)
    try:
        yield
    finally:
        _only_reading.reset(before)


def is_only_reading() -> bool:
    return _only_reading.get()


def is_function_name(value: object) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def find(name: str) -> Any:
    """Imports and returns what `name` names. Under `only_reading`, it returns a function that refuses to run."""
    if is_only_reading():

        def not_imported(*_: Any, **__: Any) -> NoReturn:
            raise ConfigError(f"{name} is named by a folder that is only being read, so it is not run")

        return not_imported
    _search_the_working_folder()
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


def package_exists(name: str) -> bool:
    """Says whether the first part of the name is a module or a package. It imports nothing."""
    package = re.split("[.:]", name)[0]
    return bool(util.find_spec(package) or machinery.PathFinder.find_spec(package, [str(Path.cwd())]))


def search_path() -> dict[str, str]:
    """Returns the environment under which a child process finds the user's modules as this one does."""
    _search_the_working_folder()
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


def check_call(name: str, *arguments: str, keywords: Sequence[str] = (), function: Any = None) -> None:
    """Refuses a function that cannot be imported, or called with these arguments."""
    time_limit.limit()  # A wrong limit is refused now, and not at the first call.
    function = function or find(name)
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(keywords))
    except TypeError as error:
        raise ConfigError(f"{name} cannot be called as f({', '.join([*arguments, *keywords])}): {error}") from None
    except ValueError:  # Compiled functions may not show their signature.
        pass


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def name_of(value: Any) -> Any:
    """Returns the name of a function that a config was given as an object. Any other value is returned as it is."""
    if not callable(value):
        return value
    if name := _importable_name(value):
        return name
    raise ConfigError(f"{value!r} has no name to be found by: define it with `def`, at the top level of a module")


def name_for_other_processes(function: Any, folder: Path) -> str:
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


def source_file(name: str) -> Path | None:
    """Returns the file in which the function is defined. Under `only_reading`, its module must be imported already."""
    place, _, attribute = name.rpartition(":")
    if place.startswith("/"):
        return Path(place)
    found = inspect.getattr_static(sys.modules.get(place), attribute, None) if is_only_reading() else find(name)
    defined_in = getattr(getattr(found, "func", found), "__module__", place)  # `func` is inside a `partial`.
    file = getattr(sys.modules.get(defined_in), "__file__", None)
    return Path(file) if file else None


def digest(name: str) -> str:
    """Returns a text that changes when the function's name or its file does."""
    place = name.rpartition(":")[0]
    if place.endswith(".pkl"):  # Its bytes differ from process to process, but its name is a digest already.
        return Path(name).name
    files = [source_file(name), getattr(sys.modules.get(place), "__file__", None)]  # The named one may import it.
    content = b"".join(Path(file).read_bytes() for file in files if file and Path(file).is_file())
    shown = name.rpartition(":")[2] if place.startswith("/") else name
    return f"{shown} ({hashlib.sha256(content).hexdigest()[:12]})"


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


def one_number_a_step(result: Any, steps: int) -> list[float]:
    """Returns a function's result as a list of floats, or raises ValueError."""
    values = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(values, list | tuple | Iterator):
        values = list(values)
        if len(values) == steps and all(hasattr(value, "__float__") and math.isfinite(value) for value in values):
            return [float(value) for value in values]
    raise ValueError(f"it must return one finite number a step, but returned {values!r:.200} for {steps} steps")


def _importable_name(function: Any) -> str | None:
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        return name if is_function_name(name) and find(name) is function else None
    except ConfigError:
        return None


def _search_the_working_folder() -> None:
    """Python does that under `python -m`, but not under a console script or for a script in another folder."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


@cache
def _load_file(path: Path) -> Any:
    if path.suffix == ".pkl":
        return pickle.loads(path.read_bytes())
    spec = util.spec_from_file_location(f"_mshep_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
