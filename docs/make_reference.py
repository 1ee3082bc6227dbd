"""Writes docs/reference.md from the commands, the config classes and the records: python docs/make_reference.py"""

import ast
import inspect
import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from mshep_rl import Solution
from mshep_rl.cli import app
from mshep_rl.experiments.ablation import Ablation
from mshep_rl.pipeline.recipe import Recipe

HEAD = """# Reference

This page lists every [command](#commands), every key of a [recipe](#recipe) and of an [ablation](#ablation), and the
fields of a [record](#records). `python docs/make_reference.py` writes it from the code. The launcher's flags are on
[its own page](launcher.md).

```bash
mshep list            # The shipped recipes, ablations, shapings, labellers, tasks and reward models.
mshep label --help    # Each command's help has an example.
```
"""
COMMANDS = """## Commands

A command for a single stage takes the keys of that stage as `KEY=VALUE`. Progress and warnings go to standard error.
Several commands share these options:
"""
RECORDS = """## Records

A problem or a solution is one row of JSON Lines. Each stage adds fields, and keeps those that it does not know.
A row with no `id` gets a hash of its problem, and one from a mixed pool names its `generator`.
"""
SHARED_BY = 3
"""An option that so many commands have is described once."""


def page() -> str:
    keys = KeyTables()
    return "\n".join([HEAD, *command_sections(), *keys.sections(Recipe), *keys.sections(Ablation), record_section()])


def commands() -> dict[str, Any]:
    """Returns each of typer's commands by its name."""
    group: Any = get_command(app)
    return {name: group.resolve_command(typer.Context(group), [name])[1] for name in group.commands}


def command_sections() -> Iterator[str]:
    options = {name: option_lines(command) for name, command in commands().items()}
    uses = Counter(line for lines in options.values() for line in lines.values())
    shared = [line for line, count in uses.items() if count >= SHARED_BY]
    yield "\n".join([COMMANDS, *shared, ""])
    for name, command in commands().items():
        summary = " ".join(command.help.split("\n\n")[0].split())
        own = [line for line in options[name].values() if line not in shared]
        if common := [flag for flag, line in options[name].items() if line in shared]:
            own.append(f"- Shared options: {listed(common)}.")
        paragraphs = [f"### `mshep {name}`", f"`{usage(name, command)}`", summary, "\n".join(own)]
        yield "\n\n".join(filter(None, paragraphs)) + "\n"


def usage(name: str, command: Any) -> str:
    """Returns the command with its arguments and its required options."""
    words = ["mshep", name]
    for parameter in command.params:
        value = parameter.metavar or parameter.name.upper()
        if parameter.param_type_name == "argument":
            words.append(value if parameter.required or "[" in value else f"[{value}]")
        elif parameter.required:
            words += [parameter.opts[0], value]
    return " ".join(words)


def option_lines(command: Any) -> dict[str, str]:
    """Returns a line of a list for each of the command's options, by its flag."""
    lines = {}
    for option in command.params:
        if option.param_type_name != "option":
            continue
        flag = option.opts[0]
        sentences = [option.help or ""]
        in_help, _ = option.get_help_record(typer.Context(command))
        if alternatives := re.search(r"[\w-]+(\|[\w-]+)+", in_help):
            sentences.append(f"One of {listed(alternatives[0].split('|'))}.")
        if option.default is not None and not option.is_flag:
            value = option.default.value if isinstance(option.default, Enum) else option.default
            sentences.append(f"Default: `{value}`.")
        lines[flag] = f"- `{flag}`: {' '.join(sentences).strip()}"
    return lines


class KeyTables:
    """Writes a table for each config class. What an earlier table has described is only linked."""

    def __init__(self) -> None:
        self.title_of_class: dict[type[BaseModel], str] = {}
        self.title_of_row: dict[tuple[str, str, str], str] = {}

    def sections(self, config: type[BaseModel], path: str = "") -> Iterator[str]:
        """Yields the table of a class, and then those of the classes inside it."""
        title = path or config.__name__
        self.title_of_class[config] = title
        rows: list[tuple[str, str, str]] = []
        repeated: dict[str, list[str]] = {}
        inner_sections: list[str] = []
        for name, field in config.model_fields.items():
            key = field.alias or name
            dotted = f"{path}.{key}" if path else key
            meaning = describe(config, name)
            if inner := config_in(field.annotation):
                if inner not in self.title_of_class:
                    by_name = get_origin(field.annotation) is dict
                    inner_sections += self.sections(inner, f"{dotted}.NAME" if by_name else dotted)
                meaning += f" See {link(self.title_of_class[inner])}."
            first = self.title_of_row.setdefault((key, default(field), meaning), title)
            if first != title and path:
                repeated.setdefault(first, []).append(key)
            else:
                rows.append((f"`{dotted}`", default(field), meaning))
        lines = [f"### `{title}`" if path else f"## {title}", ""]
        if config is Recipe:
            lines += ["These are the library's defaults, and a shipped recipe may set others.", ""]
        for first, keys in repeated.items():
            lines += [f"It shares these keys with {link(first)}: {listed(keys)}.", ""]
        if rows:
            lines.append(table(("Key", "Default", "Meaning"), rows))
        yield "\n".join(lines)
        yield from inner_sections


def record_section() -> str:
    rows = [(f"`{name}`", describe(Solution, name)) for name in Solution.model_fields]
    return "\n".join([RECORDS, table(("Field", "Meaning"), rows)])


def describe(model: type[BaseModel], name: str) -> str:
    """Returns a field's docstring, and its choices if it has several."""
    meaning = re.sub(r"\bNone\b", "`null`", docstring(model, name))
    values = choices(model.model_fields[name].annotation)
    return f"{meaning} One of {listed(values)}." if len(values) > 1 else meaning


def docstring(model: type[BaseModel], name: str) -> str:
    """Returns the text that follows the field in its class. Only a record's field may have none."""
    for parent in model.__mro__:
        if name in vars(parent).get("__annotations__", {}):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(parent))).body
            for field, after in pairwise(definition.body):  # type: ignore[attr-defined]
                named = isinstance(field, ast.AnnAssign) and ast.unparse(field.target) == name
                if named and isinstance(after, ast.Expr):
                    return " ".join(ast.literal_eval(after.value).split())
    if model is Solution:
        return ""
    raise ValueError(f"{model.__name__}.{name} has no docstring")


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


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def listed(values: Sequence[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def link(title: str) -> str:
    return f"[`{title}`](#{title.replace('.', '').lower()})"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
