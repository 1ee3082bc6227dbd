"""Writes docs/keys.md from the config classes: python docs/make_keys.py"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mshep_rl.experiments.ablation import Ablation
from mshep_rl.pipeline.recipe import Recipe

HEAD = """# Keys

This page lists every key of a [recipe](recipes.md) and of an [ablation](ablations.md).
The defaults are the library's, and a shipped recipe may set others.
`python docs/make_keys.py` writes this page from the config classes, and a test holds the two together.
"""


def page() -> str:
    written: dict[type[BaseModel], str] = {}
    return "\n".join([HEAD, *sections(Recipe, "", written), *sections(Ablation, "", written)])


def sections(kind: type[BaseModel], path: str, written: dict[type[BaseModel], str]) -> Iterator[str]:
    """Yields the table of a class, then those of the classes inside it. A class that comes again is only linked."""
    title = path or kind.__name__
    written[kind] = title
    rows, inner_sections = [], list[str]()
    for name, field in kind.model_fields.items():
        key = f"{path}.{field.alias or name}".lstrip(".")
        meaning = description(kind, name)
        if inner := config_in(field.annotation):
            if inner not in written:
                by_name = get_origin(field.annotation) is dict
                inner_sections += sections(inner, f"{key}.NAME" if by_name else key, written)
            meaning += f" See [`{written[inner]}`](#{written[inner].replace('.', '').lower()})."
        elif len(options := [f"`{value}`" for value in choices(field.annotation)]) > 1:
            meaning += f" One of {', '.join(options)}."
        rows.append(f"| `{key}` | {default(field)} | {meaning} |")
    heading = f"### `{title}`" if path else f"## {title}"
    yield "\n".join([heading, "", "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])
    yield from inner_sections


def description(kind: type[BaseModel], name: str) -> str:
    """Returns the text that follows the field in its class."""
    for parent in kind.__mro__:
        if name in vars(parent).get("__annotations__", {}):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(parent))).body
            for field, after in pairwise(definition.body):  # type: ignore[attr-defined]
                named = isinstance(field, ast.AnnAssign) and ast.unparse(field.target) == name
                if named and isinstance(after, ast.Expr):
                    return re.sub(r"\bNone\b", "`null`", " ".join(ast.literal_eval(after.value).split()))
    raise ValueError(f"{kind.__name__}.{name} has no docstring")


def config_in(annotation: Any) -> type[BaseModel] | None:
    for option in (annotation, *get_args(annotation)):
        if inspect.isclass(option) and not get_args(option) and issubclass(option, BaseModel):
            return option
    return None


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for option in get_args(annotation) if get_origin(option) is Literal for value in get_args(option)]


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if isinstance(value, BaseModel) else f"`{json.dumps(value, ensure_ascii=False)}`"


if __name__ == "__main__":
    Path(__file__).with_name("keys.md").write_text(page(), encoding="utf-8")
